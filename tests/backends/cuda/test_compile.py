"""Every kernel compiles for real GPUs, to the machine code that was intended."""

from collections import Counter

import pytest

from gpuboost.backends import exact, layout
from gpuboost.backends.cuda.source import KERNEL_FOLDER, Variant, declare, kernel_parameters, kernel_source
from tests.helpers.nvrtc import TARGETS, compile_cubin, disassemble

BY_BIN = [Variant(bin_bytes=1), Variant(bin_bytes=2)]
WIDTHS = (4, 8, 16, 32)
VARIANTS = {
    "binning": [variant._replace(key_bytes=size) for variant in BY_BIN for size in (4, 8)],
    "histogram": [Variant(1, tile_width=width) for width in WIDTHS]
    + [Variant(2, tile_width=width, shared_columns=n) for n in WIDTHS for width in WIDTHS if width <= n],
    "finishing": [Variant(1), Variant(2, tile_width=4)],
    "subtrees": [variant._replace(key_bytes=size) for variant in BY_BIN for size in (4, 8)],
    "keys": [Variant(), Variant(key_bytes=8)],
    "cuts": [Variant(), Variant(key_bytes=8)],
    "cart_trees": [Variant(), Variant(key_bytes=8)],
    "predict": [Variant(), Variant(key_bytes=8)],
    "shap": [Variant(), Variant(key_bytes=8)],
    "scores": BY_BIN,
    "linear": [Variant()],
}
STAGES = sorted(path.stem for path in KERNEL_FOLDER.glob("*.cu"))


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stage", STAGES)
def test_no_kernel_spills(stage, target, major):
    for variant in VARIANTS.get(stage, BY_BIN):
        source = kernel_source(stage, variant)
        _, usage = compile_cubin(source, major, target)
        assert usage.keys() == kernel_parameters(source).keys()
        for name in usage.keys() & {"build_histograms", "predict_chunk"}:  # these may ask for all there is
            assert usage[name].shared_bytes == 0
        if "find_splits" in usage:  # four blocks fit a multiprocessor of any card
            assert usage["find_splits"].registers <= 64
            assert usage["find_splits"].shared_bytes <= 2**14
        assert all(kernel.stack_bytes == kernel.spilled_bytes == 0 for kernel in usage.values()), (
            variant,
            usage,
        )


@pytest.mark.parametrize("target", TARGETS)
def test_machine_code(target):
    kernels = {}
    for stage in STAGES:
        of_stage = disassemble(compile_cubin(kernel_source(stage, Variant()), 13, target)[0])
        assert not kernels.keys() & of_stage.keys(), "profilers tell kernels apart by name alone"
        kernels |= of_stage

    def count(kernel, prefix, part=""):
        return sum(
            n for name, n in Counter(kernels[kernel]).items() if name.startswith(prefix) and part in name
        )

    for kernel in kernels:
        assert count(kernel, "ATOM", "CAS") == 0, f"{kernel} has a compare-and-swap loop"
    # Four rows in flight, each with four bins and two statistics; no float64 in the per-cell loop.
    assert count("build_histograms", "ATOMS.ADD") == 32
    assert count("build_histograms", "LDG", ".64") >= 4
    assert count("build_histograms", "LDG", "U8") == count("build_histograms", "DMUL") == 0
    for kernel in ("find_splits", "update_scores", "predict_chunk"):
        assert count(kernel, ("LDG", "LD."), ".128") > 0, f"{kernel} does not load 16 bytes at once"


@pytest.mark.parametrize("n_stats", [2, 3])
@pytest.mark.parametrize("key_bytes", [4, 8])
def test_records_are_laid_out_alike_in_python_and_cpp(n_stats, key_bytes):
    source = "\n".join(
        kernel_source(stage, Variant(1, key_bytes, n_stats)) for stage in ("predict", "subtrees")
    )
    records = {
        "Route": layout.route_record(),
        "KeyRoute": layout.route_record(key_bytes),
        "Node": layout.node_record(n_stats),
        "Tree": layout.tree_record(n_stats),
        "Candidate": layout.candidate_record(n_stats),
        "Feature": layout.FEATURE,
        "Subtree": exact.SUBTREE,
        "Grown": exact.GROWN,
        "Cursor": layout.CURSOR,
        "Segment": layout.SEGMENT,
    }
    assert {name: declare(source, f"{name} record").dtype for name in records} == records
