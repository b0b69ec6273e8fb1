"""What the comparisons of fits have in common."""

import importlib.abc
import importlib.machinery
import sys
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import neurosim


class Verdicts(NamedTuple):
    kind: str
    theirs: bool
    ours: bool
    same_figures: bool = True
    """Whether the memory or the cycles that both tools give are equal."""

    @property
    def agree(self):
        return self.theirs == self.ours


def fits(attempt, *arguments, **keywords):
    try:
        attempt(*arguments, **keywords)
    except neurosim.DoesNotFitError:
        return False
    return True


class _MockSamna(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("samna", "samnagui"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return mock.MagicMock(name=spec.name, __path__=[], __version__="0.48.6")

    def exec_module(self, module):
        pass


@contextmanager
def samna_mocked():
    """SynSense's driver is a closed binary that PyPI does not hold. The mappers only need to import it."""
    finder = _MockSamna()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
