"""How well a network answers, in the words of a headline: its accuracy, its error, or why neither is known."""

from itertools import pairwise

from neurosim.report.document import Fact, Facts, Rank
from neurosim.results.schema import Result


def answer_facts(result: Result) -> Facts:
    if result.recorded_layers:
        yield from _recorded_facts(result)
        return
    if result.classifies:
        yield from _accuracy_facts(result)
    if result.error is not None:
        yield from _error_facts(result)
    elif not result.classifies:
        yield Fact("Outputs", f"no targets; {_deviation(result)}")
    yield from _noise_facts(result)
    if result.metric is not None:
        yield Fact("Your metric", _deployed_and_trained(result.metric, result.trained.metric))


def _recorded_facts(result: Result) -> Facts:
    unknown = f"unknown as deployed, since {len(result.recorded_layers):,} layer(s) replay recorded spikes"
    trained = result.trained
    if trained.error is not None:
        yield Fact("Error", f"{unknown}; {trained.error:.3g} RMS as recorded")
    else:
        yield Fact(
            "Accuracy", unknown if trained.accuracy is None else f"{unknown}; {trained.accuracy:.1%} as recorded"
        )
    if trained.metric is not None:
        yield Fact("Your metric", f"{trained.metric:.4g} as recorded")


def _error_facts(result: Result) -> Facts:
    guessing = f"root mean square; the targets' own mean would give {result.target_spread:.3g}"
    yield Fact("Error", f"{_deployed_and_trained(result.error, result.trained.error)} ({guessing})")
    errors = {"trained": result.trained.error} | {cause: stage.error for cause, stage in result.stages.items()}
    causes = [
        f"{after - before:+.3g} from the chip's {_cause(cause)}"
        for (_, before), (cause, after) in pairwise(errors.items())
        if before is not None and after is not None and before != after
    ]
    if causes:
        yield Fact("", ", ".join(causes), Rank.USEFUL)


def _deployed_and_trained(deployed: float | None, trained: float | None) -> str:
    return f"{deployed:.3g} as deployed, {'unknown' if trained is None else f'{trained:.3g}'} as trained"


def _deviation(result: Result) -> str:
    if result.deviation is None:
        return _why_incomparable(result)
    return f"the outputs differ from the trained network's by {result.deviation:.1%}"


def _why_incomparable(result: Result) -> str:
    return f"as trained, the network {'diverges' if result.trained.spikes is None else 'is silent'}"


def _cause(stage: str) -> str:
    return "noise and ADCs" if stage == "analog" else stage.replace("_", " ")


def _noise_facts(result: Result) -> Facts:
    if spread := result.noise_spread:
        shown = "{:.3g}" if spread.figure == "error" else "{:.1%}"
        extremes = f"{shown.format(spread.low)} to {shown.format(spread.high)}"
        share = f", compared on {spread.samples:,} samples" if spread.samples < result.samples else ""
        yield Fact("", f"{spread.figure} {extremes} over {spread.draws} draws of the cells' noise{share}")


def _accuracy_facts(result: Result) -> Facts:
    unclear = ", ".join(f"{n:,} {what}" for what, n in (("tied", result.ties), ("silent", result.silent)) if n)
    yield Fact("Accuracy", _accuracy(result) + (f" ({unclear})" if unclear else ""))
    causes = [
        f"{100 * abs(loss):.3g} points {'lost to' if loss > 0 else 'gained from'} the chip's {_cause(cause)}"
        for cause, loss in result.loss.items()
        if loss
    ]
    if result.accuracy is None and result.deviation:
        causes.append(_deviation(result))
    if causes:
        yield Fact("", ", ".join(causes), Rank.USEFUL)


def _accuracy(result: Result) -> str:
    if result.agreement is None:
        deployed = "no labels" if result.accuracy is None else f"{result.accuracy:.1%} as deployed"
        return f"{deployed}; {_why_incomparable(result)}"
    if result.accuracy is None or result.trained.accuracy is None:
        return f"no labels; {result.agreement:.1%} of the answers agree with the trained network's"
    return f"{result.accuracy:.1%} as deployed, {result.trained.accuracy:.1%} as trained"
