"""A data set that is anything with a length and items."""

import functools
import numbers
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dali_norm._formats import UnusableFileError
from dali_norm._formats.item_workers import ItemWorkers
from dali_norm._formats.items import Items, Key
from dali_norm._formats.reading import Stored

from ..arguments import integer
from ..devices import default_threads
from ..terminal import described, progress_bar
from . import arrow
from .fields import IMAGE, LABEL, MASK, passengers
from .kinds import find_kind
from .labels import class_names, labels_beside
from .protocol import Fetched, Table
from .source import Source

_CHUNK = 64


class Samples(Source):
    """A list, a PyTorch `Dataset` or a Hugging Face `Dataset`. An index must always give one item.

    An image or a mask is a file's bytes, a path, a Pillow image, an array in HWC or a tensor in
    CHW. An item that is only an image has label 0.

    Args:
        image, label, mask: A position or a key in an item. Where items have keys, the defaults
            stand for "image" and "label", or for a Hugging Face set's one column of that type.
        fields: More of them, whose values come back as `batch.fields`.
        workers: How many processes read the items. With 0 this one does, as it does for a list.

    The other options are those of `Folder`.

    Example:
        ``Samples(datasets.load_dataset("parquet", data_files="train.parquet", split="train"))``
    """

    def __init__(
        self,
        dataset: Any,
        image: Key = 0,
        label: Key | None = 1,
        mask: Key | None = None,
        fields: Iterable[Key] = (),
        *,
        kind: str = "images",
        classes: Iterable[str] | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not is_indexed or isinstance(dataset, str | bytes | Mapping):
            hint = ", such as one of its splits" * isinstance(dataset, Mapping)
            raise TypeError(
                f"`dataset` is {described(dataset)}; expected something with a length, and an item "
                f"at each index{hint}."
            )
        if not len(dataset):
            raise ValueError("`dataset` is empty; expected at least one item.")
        keys: dict[str, Any] = {IMAGE: image, LABEL: label, MASK: mask}
        more = [fields] if isinstance(fields, str | numbers.Integral) else list(fields)
        known = getattr(dataset, "classes", None)
        if arrow.is_hugging_face(dataset):
            keys, known = arrow.columns_of(dataset, keys)
        self._items = Items(dataset, keys, more, find_kind(kind).view)
        if workers is None:
            is_at_hand = isinstance(dataset, list | tuple | np.ndarray) or hasattr(dataset, "ndim")
            workers = 0 if is_at_hand else default_threads()
        self._workers = ItemWorkers(self._items, integer("workers", workers, 0))
        self._latest = _Latest()
        self._columns = arrow.encoded_columns(dataset, keys)
        self.is_located = bool(self._columns)
        self.signature = arrow.signature_of(dataset, self._columns)
        table = Table(has_masks=mask is not None)
        if self._columns:
            labels, *values = arrow.values_of(dataset, [keys[LABEL], *more])
        else:
            labels, *values = self._values(table.reasons, options)
        names = None if classes is None else class_names(classes)
        table.labels, table.classes = labels_beside(labels, table.reasons, names, "label", known)
        table.passengers = passengers(dict(zip(more, values, strict=True)), table.reasons)  # type: ignore[arg-type]
        # Keys do not tell two sets apart, so ranks that shared a scan might mix them up.
        options["distributed"] = False
        super().__init__(table, kind=kind, **options)

    def _each(self, method: str, chunks: Sequence[Sequence[int]]) -> list[Any]:
        """That method's answer for each row."""
        ask = functools.partial(self._workers.ask, method)
        if len(chunks) == 1 or not self._workers.count:
            return [answer for chunk in chunks for answer in ask(chunk)]
        with ThreadPoolExecutor(self._workers.count) as pool:
            return [answer for answers in pool.map(ask, chunks) for answer in answers]

    def _values(self, reasons: dict[int, str], options: Mapping[str, Any]) -> list[list[Any]]:
        """The labels, and each other field's values. Only reading every item gives them."""
        count, size = len(self._items), 16 * _CHUNK
        with progress_bar("Reading labels", count, options.get("progress", False)) as advance:

            def work(task: int) -> list[Any]:
                rows = range(task * size, min((task + 1) * size, count))
                found = self._each(
                    "values", [rows[n : n + _CHUNK] for n in range(0, len(rows), _CHUNK)]
                )
                advance(len(rows))
                return found

            answers = [answer for task in range(-(-count // size)) for answer in work(task)]
        reasons |= {n: str(own) for n, own in enumerate(answers) if isinstance(own, Exception)}
        blank = [None] * (1 + len(self._items.fields))
        rows = (blank if n in reasons else own for n, own in enumerate(answers))
        return list(map(list, zip(*rows, strict=True)))

    def key(self, field: str, row: int) -> str:
        return f"sample {row}" if field == IMAGE else f"of sample {row}"

    def stored(self, field: str, row: int) -> Stored:
        if self._columns:
            return self._columns[field].stored(row)
        # A mask comes from the same look at the item as its image.
        if field == IMAGE or getattr(self._latest, "row", None) != row:
            (answer,) = self._workers.ask("files", [row])
            if isinstance(answer, UnusableFileError):
                raise answer
            self._latest.row, self._latest.files = row, answer
        return self._latest.files[field]

    def fetch(self, fields: Sequence[str], rows: Sequence[int]) -> list[Fetched]:
        if self._columns:
            return super().fetch(fields, rows)
        answers = self._each("files", [rows[n : n + 8] for n in range(0, len(rows), 8)])
        return [
            dict.fromkeys(fields, own) if isinstance(own, UnusableFileError) else own
            for own in answers
        ]

    def locate(self, field: str, rows: np.ndarray, requests: np.ndarray) -> object:
        return self._columns[field].locate(rows, requests)

    def _identity(self) -> Iterable[bytes]:
        """Items have no names, but another order nearly always has other labels."""
        return self.row_array.astype("<i8").tobytes(), self.label_array.tobytes()


class _Latest(threading.local):
    row: int
    files: Mapping[str, Stored]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Latest, ()
