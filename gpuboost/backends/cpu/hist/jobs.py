"""Which nodes a level's jobs serve, and where their rows are. The twin of kernels/jobs.cuh."""

from typing import Any, NamedTuple

from gpuboost.backends.cpu.hist.criterion import can_split, criterion_of
from gpuboost.backends.cpu.runtime.compiler import inlined, int64, internal
from gpuboost.backends.cpu.sampling import node_may_use
from gpuboost.backends.layout import GrowParams, Level, Rows, Search, TreeBuffer

NO_SIBLING = -1


class Job(NamedTuple):
    slot: int  # of the node whose histogram is built from its rows
    sibling_slot: int  # of the node whose histogram comes by subtraction
    tree: int
    is_needed: bool  # one of the two may split


@inlined
def first_node(buffer: TreeBuffer, depth: int) -> int:
    return int64(buffer.cursor[0].level_start[depth % 2])


@inlined
def count_slots(buffer: TreeBuffer, level: Level) -> int:
    """A recorded round has the most that a level could hold in `level.n_slots`."""
    in_level = buffer.cursor[0].level_end[level.depth % 2] - first_node(buffer, level.depth)
    return min(level.n_slots, in_level - level.first_slot)


@inlined
def count_jobs(buffer: TreeBuffer, level: Level) -> int:
    return count_slots(buffer, level) >> level.subtracts


@internal
def job_at(index: int, buffer: TreeBuffer, level: Level, params: GrowParams) -> Job:
    start = first_node(buffer, level.depth)
    slot, sibling_slot = level.first_slot + index, NO_SIBLING
    if level.subtracts:
        parent = buffer.nodes[start + 2 * index].parent
        slot = 2 * index + (buffer.nodes[parent].left_surplus > 0)
        sibling_slot = slot ^ 1
    node = buffer.nodes[start + slot]
    criterion = criterion_of(buffer.trees[node.tree], params)
    is_needed = level.depth == 0 or can_split(node, criterion, params)
    if level.subtracts:
        is_needed |= can_split(buffer.nodes[start + sibling_slot], criterion, params)
    return Job(slot, sibling_slot, int64(node.tree), is_needed)


@inlined
def may_split_on(
    feature: int, place: int, slot: int, node: Any, tree: Any, search: Search, params: GrowParams
) -> bool:
    """`place` is the feature's among those of the tree."""
    return (
        can_split(node, criterion_of(tree, params), params)
        and (len(search.allowed) == 0 or search.allowed[slot, feature])
        and node_may_use(place, node.depth, tree.key, node.key, params)
    )


@inlined
def place_segments(n_rows: int, rows: Rows, buffer: TreeBuffer, level: Level) -> None:
    """Find each node's rows, from what sampling or the last partition counted."""
    start = first_node(buffer, level.depth)
    for slot in range(level.first_slot, level.first_slot + count_slots(buffer, level)):
        segment = rows.segments[level.depth % 2, slot]
        segment.moved = 0
        if level.depth == 0:
            segment.begin, segment.end = slot * n_rows, slot * n_rows + rows.n_sampled[slot]
            rows.n_sampled[slot] = 0
        else:
            parent = rows.segments[1 - level.depth % 2, buffer.nodes[start + slot].parent_slot]
            middle = parent.begin + (int64(parent.moved) & 0xFFFFFFFF)
            segment.begin = middle if slot % 2 else parent.begin
            segment.end = parent.end if slot % 2 else middle
        node = buffer.nodes[start + slot]
        node.begin, node.n_rows = segment.begin, segment.end - segment.begin
