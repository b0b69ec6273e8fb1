"""What trained networks lose on a chip."""

from typing import NamedTuple

import neurosim

from .page import paragraphs, table, verdict


class Case(NamedTuple):
    title: str
    folder: str
    framework: str
    v_min: float | None
    chip: str
    allowed_points: int

    def load(self, cases):
        network = neurosim.load_network(cases / self.folder / "model.nir", self.framework, v_min=self.v_min)
        return network, neurosim.load_data(cases / self.folder / "case.npz")

    def run(self, cases):
        return neurosim.run(*self.load(cases), self.chip, timing="analytic")


CASES = (
    Case("784-512-10 on 1,000 MNIST digits", "mnist_mlp", "snntorch", None, "loihi", 1),
    Case("the NIR paper's CNN on 100 N-MNIST recordings", "nmnist_cnn", "sinabs", -1, "speck", 3),
)


def points_lost(result):
    return round(100 * (result.trained.accuracy - result.accuracy), 9)


def section(cases):
    rows = []
    for case in CASES:
        result = case.run(cases)
        scores = (f"{100 * score:.1f} %" for score in (result.trained.accuracy, result.accuracy, result.agreement))
        causes = ", ".join(f"{100 * loss:.1f}".replace("-", "−") for loss in result.loss.values())
        target = f"under {case.allowed_points}: {verdict(points_lost(result) < case.allowed_points)}"
        rows.append((case.title, f"`{case.chip}`", result.cores_used, *scores, causes, target))
    header = ("Network", "Chip", "Cores", "Trained", "Deployed", "Same class")
    return paragraphs(
        table((*header, "Points lost to model, weights, state", "Target"), rows),
        """**The real Speck lost 3.1 points** on this CNN, from 98.5 % to 95.4 % (Pedersen et al., 2024,
        [NIR](https://github.com/neuromorphs/NIR)). Speck takes events one at a time, which the stepped model does not,
        so expect it to lose more than neurosim shows. With 100 recordings, one is a whole point.""",
    )
