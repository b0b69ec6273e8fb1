"""What trained networks lose on a chip."""

from typing import NamedTuple

import neurosim

from .page import paragraphs, table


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
        rows.append((case.title, f"`{case.chip}`", *scores))
    return paragraphs(
        "This table shows the accuracy of two trained networks before and after they get a chip's arithmetic.",
        table(("Network", "Chip", "As trained", "As deployed", "Samples with the same class"), rows),
        """**The real Speck lost 3.1 points** on this CNN, from 98.5 % to 95.4 % (Pedersen et al., 2024,
        [NIR](https://github.com/neuromorphs/NIR)). Speck handles events one at a time, whereas neurosim works in steps,
        so expect the chip to lose more than neurosim shows. With only 100 recordings, each is worth a whole point.""",
    )
