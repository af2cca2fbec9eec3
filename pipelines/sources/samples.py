"""A data set that is anything with a length and items."""

import functools
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dali_norm._formats.bundles import Bundle
from dali_norm._formats.item_workers import ItemWorkers
from dali_norm._formats.items import Items, Key, by_role
from dali_norm._formats.reading import Stored

from ..arguments import integer
from ..devices import default_threads
from ..terminal import described, progress_bar, warn
from . import arrow
from .fields import IMAGE, LABEL, MASK, passengers
from .kinds import find_kind
from .labels import class_names, labels_beside
from .protocol import Fetched, Storage, Table, present
from .scan import Scan
from .source import Source

_CHUNK = 1024
_RANDOM = (
    "The data set gives another image each time that it is read, which a cache would freeze and "
    "`check` cannot judge. Give its transform to the Loader instead."
)


def _classes_of(dataset: Any) -> Any:
    """`random_split` hides them."""
    is_part = isinstance(dataset, getattr(sys.modules.get("torch.utils.data"), "Subset", ()))
    return _classes_of(dataset.dataset) if is_part else getattr(dataset, "classes", None)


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
        known = _classes_of(dataset)
        if hasattr(dataset, "iloc"):  # pandas indexes by names
            dataset = dataset.to_dict("records") if dataset.ndim == 2 else dataset.tolist()
        if arrow.is_hugging_face(dataset):
            keys, known = arrow.columns_of(dataset, keys, more)
            dataset = arrow.with_arrays(dataset, [keys[IMAGE], mask])
        self._items = Items(dataset, keys, more, find_kind(kind).view)
        if workers is None:
            is_at_hand = isinstance(dataset, list | tuple | np.ndarray) or hasattr(dataset, "ndim")
            workers = 0 if is_at_hand else default_threads()
        self._workers = ItemWorkers(self._items, integer("workers", workers, 0))
        self._columns = arrow.encoded_columns(dataset, keys)
        self.is_located = bool(self._columns)
        self.signature = arrow.signature_of(dataset, self._columns)
        self._naming = None if classes is None else class_names(classes), known
        table = Table(np.zeros(len(dataset), np.int64), has_masks=mask is not None)
        self._shows_progress = options.get("progress", False)
        if self._columns:
            self._fill(table, *arrow.values_of(dataset, [keys[LABEL], *more]))
        # Only a signature tells two sets apart, and ranks that shared a scan might mix them up.
        options["distributed"] = bool(self.signature) and options.get("distributed", True)
        super().__init__(table, kind=kind, **options)

    def _fill(self, table: Table, labels: list[Any], *values: list[Any]) -> None:
        names, known = self._naming
        table.labels, table.classes = labels_beside(labels, table.reasons, names, "label", known)
        columns: dict[Any, list[Any]] = dict(zip(self._items.fields, values, strict=True))
        table.passengers = passengers(columns, table.reasons)

    def _scanned(self, scan: Callable[[Storage], Scan], table: Table) -> Scan:
        if self._columns:
            return scan(self)
        first = _FirstReading(self, self._workers)
        result, rows = scan(first), first.all_values(len(self._items), self._shows_progress)
        table.reasons |= {n: str(own) for n, own in enumerate(rows) if isinstance(own, Exception)}
        blank = [None] * (1 + len(self._items.fields))
        rows = [blank if n in table.reasons else own for n, own in enumerate(rows)]
        self._fill(table, *map(list, zip(*rows, strict=True)))
        return result

    def key(self, field: str, row: int) -> str:
        return f"sample {row}" if field == IMAGE else f"of sample {row}"

    def stored(self, field: str, row: int) -> Stored:
        if self._columns:
            return self._columns[field].stored(row)
        return present(self.fetch([field], [row])[0][field])

    def fetch(self, fields: Sequence[str], rows: Sequence[int]) -> list[Fetched]:
        if self._columns:
            return super().fetch(fields, rows)
        return [by_role(fields, own) for (own,) in self._workers.ask(["files"], rows)]

    def bundle(self, fields: Sequence[str], rows: Sequence[int]) -> Bundle:
        return self._workers.bundle(rows) or super().bundle(fields, rows)

    def locate(self, field: str, rows: np.ndarray, requests: np.ndarray) -> object:
        return self._columns[field].locate(rows, requests)

    def _identity(self) -> Iterable[bytes]:
        """Items have no names, but another order nearly always has other labels."""
        return self.row_array.astype("<i8").tobytes(), self.label_array.tobytes()


class _FirstReading(Storage):
    """What the scan reads from. It keeps the labels and fields, which only the items have."""

    def __init__(self, source: Samples, workers: ItemWorkers) -> None:
        self._source, self._workers, self._values = source, workers, dict[int, Any]()
        self._first: Any = None  # the files of row 0, which the scan reads twice

    def _ask_all(self, methods: Sequence[str], rows: Sequence[int]) -> list[Any]:
        count, ask = self._workers.count, functools.partial(self._workers.ask, methods)
        if count < 2 or len(rows) < 2:
            return ask(rows)
        size = -(-len(rows) // (4 * count))
        with ThreadPoolExecutor(count) as pool:
            parts = pool.map(ask, [rows[n : n + size] for n in range(0, len(rows), size)])
            return [answer for part in parts for answer in part]

    def key(self, field: str, row: int) -> str:
        return self._source.key(field, row)

    def stored(self, field: str, row: int) -> Stored:
        return self._source.stored(field, row)

    def fetch(self, fields: Sequence[str], rows: Sequence[int]) -> list[Fetched]:
        fetched = list[Fetched]()
        for row, (values, files) in zip(
            rows, self._ask_all(["values", "files"], rows), strict=True
        ):
            self._values[row] = values
            if row == 0 and isinstance(files, dict):
                if self._first not in (None, files):
                    warn(_RANDOM)
                self._first = files
            fetched.append(by_role(fields, files))
        return fetched

    def all_values(self, count: int, progress: bool) -> list[Any]:
        """Each row's label and fields, or why it has none. The scan may have been off."""
        rest = [row for row in range(count) if row not in self._values]
        with progress_bar("Reading labels", len(rest), progress and bool(rest)) as advance:
            for first in range(0, len(rest), _CHUNK):
                rows = rest[first : first + _CHUNK]
                answers = self._ask_all(["values"], rows)
                self._values |= {row: own for row, (own,) in zip(rows, answers, strict=True)}
                advance(len(rows))
        return [self._values[row] for row in range(count)]
