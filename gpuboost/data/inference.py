"""Inferring the schema of a table, from one batch of its rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.data.batches import BatchTable, Paging
from gpuboost.data.categories import spellings_among
from gpuboost.data.columns import Column, as_text, is_number_or_mark
from gpuboost.data.limits import MAX_CATEGORIES, brief, check_shape, first_few
from gpuboost.data.reading import without_weightless_categories
from gpuboost.data.table import Schema, Table, read_table
from gpuboost.data.text import interpreted

_MOST_CELLS_PER_ENTRY, _FEW_CELLS = 64, 2**28


class BatchSummary(NamedTuple):
    """What was seen of one batch, or of several."""

    schema: Schema
    dtype: np.dtype
    sizes: list[int]
    n_entries: int

    @classmethod
    def of(
        cls,
        X: Any,
        schema: Schema | None,
        missing: float | None,
        types: Sequence[str] | None,
        weights: np.ndarray | None = None,
    ) -> "BatchSummary":
        """With `weights`, a category counts only if a row of positive weight holds it."""
        table = read_table(X, "A batch", schema, missing=missing, feature_types=types, keeps_columns=True)
        if schema is None and table.categories:
            table = without_weightless_categories(table, weights)
        found = table.schema("DMatrix") if schema is None else schema._replace(missing=table.missing)
        return cls(found, table.values.dtype, [len(table.values)], table.values.size)

    def table(
        self, batches: Callable[[], Iterator[Any]], paging: Paging, comm: Communicator = ALONE
    ) -> Table:
        """The table of the batches that were summarized; with `comm`, of those that this process holds."""
        schema, sizes = self.schema, [len(run) for run in comm.runs] or self.sizes

        def values_of(X: Any) -> Any:
            return read_table(X, "A batch", schema, keeps_columns=True).values

        values = BatchTable(
            lambda: map(values_of, batches()), sizes, schema.n_features, self.dtype, paging, comm
        )
        return Table(
            values, **{name: getattr(schema, name) for name in Table._fields if name in Schema._fields}
        )


def infer_schema(summarize_each: Callable[[Sequence[str] | None], Iterable[BatchSummary]]) -> BatchSummary:
    """`summarize_each` goes through the batches. It may be called again, with feature types to force."""
    summaries = _checked(summarize_each(None))
    filled = [
        {index for index, values in each.schema.categories.items() if len(values)} for each in summaries
    ]
    categorical = set().union(*filled)
    if disputed := set().union(*(categorical - each.schema.categories.keys() for each in summaries)):
        # Some batch held only numbers, or only gaps, in a column where another has text.
        types = ["c" if index in categorical else "q" for index in range(summaries[0].schema.n_features)]
        summaries = _checked(summarize_each(types))
    schemas, first = [each.schema for each in summaries], summaries[0].schema
    always_empty = set(first.categories).intersection(*(schema.categories for schema in schemas))
    declared = {index for schema in schemas for index in schema.declared}
    schema = first._replace(
        categories={index: _united(index, schemas) for index in sorted(categorical | always_empty)},
        declared={index: _all_declared(index, schemas) for index in sorted(declared)},
        times=tuple(sorted({index for schema in schemas for index in schema.times})),
        numerals=tuple(sorted({index for schema in schemas for index in schema.numerals})),
        origins={index: origin for schema in reversed(schemas) for index, origin in schema.origins.items()},
    )
    for index in sorted(disputed - declared):
        _check_not_stray(schema, index)
    dtype = max(np.dtype(np.float64 if schema.origins else np.float32), *(each.dtype for each in summaries))
    sizes = [size for each in summaries for size in each.sizes]
    whole = BatchSummary(schema, dtype, sizes, sum(each.n_entries for each in summaries))
    check_shape((sum(sizes), schema.n_features), "data")
    return whole


def _check_not_stray(schema: Schema, index: int) -> None:
    """A batch may be too small to show that its odd text is a stray one."""
    label = f"Column {index if schema.feature_names is None else schema.feature_names[index]!r} of data"
    if (texts := schema.categories[index]).dtype.kind == "U":
        # Each counts as repeated, since their rows are not known.
        column = Column(texts.astype(object), np.arange(len(texts)).repeat(2))
        if not interpreted(column, label, may_be_labels=False).is_text:
            stray = next((text for text in texts.tolist() if not is_number_or_mark(text)), None)
            if stray is not None:
                raise ValueError(
                    f"{label} has text such as {brief(stray)} in one batch, and not in another. Convert it "
                    "to one type in all."
                )


def _checked(summaries: Iterable[BatchSummary]) -> list[BatchSummary]:
    checked: list[BatchSummary] = []
    for each in summaries:
        first, own = (checked[0] if checked else each).schema, each.schema
        if (own.n_features, own.feature_names) != (first.n_features, first.feature_names):
            pairs = enumerate(zip(own.feature_names or (), first.feature_names or (), strict=False))
            start = next((place for place, (one, other) in pairs if one != other), 0)
            shown = [
                first_few(one.feature_names[start:]) if one.feature_names else one.n_features
                for one in (own, first)
            ]
            raise ValueError(
                f"All batches need the same columns in the same order, but one has "
                f"{shown[0]} and the first {shown[1]}{f', from column {start} on' if start else ''}."
            )
        checked.append(each)
    if not checked:
        raise ValueError("data has 0 samples: no batch has any rows.")
    n_cells = sum(sum(each.sizes) for each in checked) * first.n_features
    if n_cells > max(_FEW_CELLS, _MOST_CELLS_PER_ENTRY * sum(each.n_entries for each in checked)):
        raise ValueError(
            f"Pages hold a bin for each of the {n_cells:,} values, so they do not suit a matrix this sparse. "
            "Pass it whole to DMatrix, which keeps only its entries."
        )
    return checked


def _united(index: int, schemas: Sequence[Schema]) -> np.ndarray:
    """A column's categories: sorted, unless the batches show an order of their own."""
    lists = [values for schema in schemas if len(values := schema.categories.get(index, np.empty(0)))]
    if not lists:
        return schemas[0].categories[index]
    if len({values.dtype.kind == "U" for values in lists}) > 1:
        texts = np.unique(np.concatenate([values for values in lists if values.dtype.kind == "U"]))
        lists = [values if values.dtype.kind == "U" else _spelled(values, texts) for values in lists]
    united = np.unique(np.concatenate(lists))
    if len(united) > MAX_CATEGORIES:
        name = index if schemas[0].feature_names is None else schemas[0].feature_names[index]
        raise ValueError(
            f"Column {name!r} has {len(united):,} categories; the limit is {MAX_CATEGORIES:,}. If it "
            "identifies rows, drop it. Otherwise merge the rare ones."
        )
    orders = [np.searchsorted(united, values) for values in lists]
    return (
        united
        if all((np.diff(order) > 0).all() for order in orders)
        else united[_in_order(orders, len(united))]
    )


def _spelled(values: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """The categories of a batch that its reader parsed, as the batches of text spell them."""
    spellings = spellings_among(texts, values) or [[]] * len(values)
    pairs = zip(values.tolist(), spellings, strict=True)
    return np.unique([texts[places[0]] if places else as_text(value) for value, places in pairs])


def _all_declared(index: int, schemas: Sequence[Schema]) -> np.ndarray:
    """In the order of their first appearance."""
    lists = [schema.declared[index] for schema in schemas if index in schema.declared]
    values = np.concatenate([each for each in lists if len(each)] or lists)
    keys = map(as_text, values) if values.dtype == object else values.tolist()
    firsts: dict[Any, int] = {}
    for place, key in enumerate(keys):
        firsts.setdefault(key, place)
    return values[list(firsts.values())[:MAX_CATEGORIES]]


def _in_order(orders: Sequence[np.ndarray], n_places: int) -> list[int]:
    """All places, so that each of `orders` is kept if that can be, and otherwise ascending."""
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(n_places), ()))
    for earlier, later in {pair for order in orders for pair in pairwise(order.tolist())}:
        sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return list(range(n_places))
    ready: list[int] = []
    places = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heappush(ready, place)
        places.append(heappop(ready))
        sorter.done(places[-1])
    return places
