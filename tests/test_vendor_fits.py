"""The first few of the networks on which docs/silicon.md compares fits with the vendors' own tools."""

import importlib

import pytest

PACKAGES = {"loihi": "nengo_loihi", "speck": "sinabs", "xylo": "rockpool"}


def comparison(chip):
    if not importlib.util.find_spec(PACKAGES[chip]):
        pytest.skip(f"{PACKAGES[chip]} is not installed")
    return importlib.import_module(f"scripts.silicon.fits.{chip}")


@pytest.mark.parametrize(("chip", "networks"), [("loihi", 5), ("speck", 10), ("xylo", 5)])
def test_verdicts_and_memories_equal_the_vendors(chip, networks):
    verdicts = [comparison(chip).compare(seed) for seed in range(networks)]
    assert [verdict for verdict in verdicts if not (verdict.agree and verdict.same_figures)] == []
    assert {verdict.theirs for verdict in verdicts} == {True, False}


@pytest.mark.parametrize("seed", [3, 4])
def test_nengo_loihi_agrees_with_the_mapper(seed):
    assert comparison("loihi").compare_mapper(seed).agree


@pytest.mark.parametrize("seed", [6, 18])
def test_xylo_takes_the_cycles_of_rockpools_model(seed):
    theirs, ours = comparison("xylo").cycles(seed)
    assert ours == pytest.approx(theirs, rel=0.002)
