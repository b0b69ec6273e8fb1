"""The numbering of frames. A frame is one chip step of one sample, and samples may differ in length."""

import numpy as np

from neurosim.arrays import Ints


class FrameIndex:
    """The frames of consecutive samples, numbered in a row."""

    def __init__(self, chip_steps: Ints) -> None:
        self.chip_steps = chip_steps
        """Of each sample."""
        self.starts: Ints = np.concatenate([[0], np.cumsum(chip_steps)])
        """Each sample's first frame, and then the number of frames."""

    @classmethod
    def of_one_sample(cls, chip_steps: int) -> "FrameIndex":
        return cls(np.array([chip_steps]))

    @property
    def n_samples(self) -> int:
        return len(self.chip_steps)

    @property
    def n_frames(self) -> int:
        return int(self.starts[-1])

    def locate(self, frames: Ints) -> tuple[Ints, Ints]:
        """Return the sample of each frame, and its chip step within that sample."""
        sample = np.searchsorted(self.starts, frames, "right") - 1
        return sample, frames - self.starts[sample]
