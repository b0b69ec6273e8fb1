"""Make the example reports in reports/, and the README's picture."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
COMMANDS = [
    "run --out loihi --report example.html --report example.md --report figure.png",
    "run --hw generic --out generic",
    "report loihi generic --out two-chips.html",
    "sweep --hw generic --samples 50 --vary core.max_neurons=16,64,256 --vary bits.weight=3,4,8 --out sweep "
    "--report sweep.html",
]
PICTURED = ("energy-by-component", "time-per-step", "floor-plan", "accuracy-by-steps")


def picture(folder):
    parts = [Image.open(folder / f"figure-{name}.png") for name in PICTURED]
    width, height = parts[0].width + 60, max(part.height for part in parts)
    whole = Image.new("RGB", (width * len(parts), height), "white")
    for i, part in enumerate(parts):
        whole.paste(part, (i * width + 30, height - part.height))
    file = io.BytesIO()
    whole.reduce(2).quantize(128).save(file, "png", optimize=True)
    return file.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for command in COMMANDS:
            subprocess.run([sys.executable, "-m", "neurosim", *command.split()], cwd=scratch, check=True)
        for report in (*Path(scratch).glob("*.html"), *Path(scratch).glob("*.md")):
            shutil.copy(report, ROOT / "reports")
        (ROOT / "docs/report.png").write_bytes(picture(Path(scratch)))
