"""Which nodes a level's jobs serve, and where their rows are. The twin of kernels/jobs.cuh."""

from typing import Any, NamedTuple

from gpuboost.backends.cpu.compiler import inlined, int64, internal
from gpuboost.backends.cpu.criterion import can_split, criterion_of
from gpuboost.backends.cpu.sampling import node_may_use
from gpuboost.backends.layout import Forest, Level, Rows, Rules, Search

NO_SIBLING = -1


class Job(NamedTuple):
    slot: int  # of the node whose histogram is built from its rows
    sibling_slot: int  # of the node whose histogram comes by subtraction
    tree: int
    is_needed: bool  # one of the two may split


@inlined
def first_node(forest: Forest, depth: int) -> int:
    return int64(forest.cursor[0].level_start[depth % 2])


@inlined
def count_slots(forest: Forest, level: Level) -> int:
    """A recorded round has the most that a level could hold in `level.n_slots`."""
    in_level = forest.cursor[0].level_end[level.depth % 2] - first_node(forest, level.depth)
    return min(level.n_slots, in_level - level.first_slot)


@inlined
def count_jobs(forest: Forest, level: Level) -> int:
    return count_slots(forest, level) >> level.subtracts


@internal
def job_at(index: int, forest: Forest, level: Level, rules: Rules) -> Job:
    start = first_node(forest, level.depth)
    slot, sibling_slot = level.first_slot + index, NO_SIBLING
    if level.subtracts:
        parent = forest.nodes[start + 2 * index].parent
        slot = 2 * index + (forest.nodes[parent].left_surplus > 0)
        sibling_slot = slot ^ 1
    node = forest.nodes[start + slot]
    criterion = criterion_of(forest.trees[node.tree], rules)
    is_needed = level.depth == 0 or can_split(node, criterion, rules)
    if level.subtracts:
        is_needed |= can_split(forest.nodes[start + sibling_slot], criterion, rules)
    return Job(slot, sibling_slot, int64(node.tree), is_needed)


@inlined
def may_split_on(
    feature: int, place: int, slot: int, node: Any, tree: Any, search: Search, rules: Rules
) -> bool:
    """`place` is the feature's among those of the tree."""
    return (
        can_split(node, criterion_of(tree, rules), rules)
        and (len(search.allowed) == 0 or search.allowed[slot, feature])
        and node_may_use(place, node.depth, tree.key, node.key, rules)
    )


@inlined
def place_segments(n_rows: int, rows: Rows, forest: Forest, level: Level) -> None:
    """Find each node's rows, from what sampling or the last partition counted."""
    start = first_node(forest, level.depth)
    for slot in range(level.first_slot, level.first_slot + count_slots(forest, level)):
        segment = rows.segments[level.depth % 2, slot]
        segment.moved = 0
        if level.depth == 0:
            segment.begin, segment.end = slot * n_rows, slot * n_rows + rows.n_sampled[slot]
            rows.n_sampled[slot] = 0
        else:
            parent = rows.segments[1 - level.depth % 2, forest.nodes[start + slot].parent_slot]
            middle = parent.begin + (int64(parent.moved) & 0xFFFFFFFF)
            segment.begin = middle if slot % 2 else parent.begin
            segment.end = parent.end if slot % 2 else middle
        node = forest.nodes[start + slot]
        node.begin, node.n_rows = segment.begin, segment.end - segment.begin
