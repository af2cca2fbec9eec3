"""Chains of stages, and how they become DALI graphs."""
