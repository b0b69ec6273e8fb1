"""Opening a page in headless Chromium, and measuring what it draws."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync".split()
_FLAGS += ["--disable-component-update", "--hide-scrollbars", "--enable-logging=stderr"]
# A frame can be narrower than Chromium lets a window be.
_MEASURE = """
function faults(frame) {
  const view = frame.contentWindow, page = view.document, found = [];
  const apart = (a, b) => Math.max(a.left - b.right, b.left - a.right, a.top - b.bottom + 3, b.top - a.bottom + 3) > 0;
  if (page.documentElement.scrollWidth > view.innerWidth) found.push("wider than the screen");
  for (const entry of view.performance.getEntriesByType("resource")) found.push(`requests ${entry.name}`);
  for (const svg of page.querySelectorAll("svg")) {
    const edge = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].map(text => [text.textContent, text.getBoundingClientRect()]);
    texts.forEach(([text, box], i) => {
      const gap = Math.max(edge.left - box.left, box.right - edge.right, edge.top - box.top, box.bottom - edge.bottom);
      if (gap > 1.5) found.push(`'${text}' is cut`);
      for (const [other, its] of texts.slice(i + 1)) if (!apart(box, its)) found.push(`'${text}' is on '${other}'`);
    });
  }
  return {faults: found, figures: page.querySelectorAll("figure").length, height: page.documentElement.scrollHeight};
}
onload = () => {
  document.querySelector("output").textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(faults));
};
"""


def chromium(page, *options):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={profile}", *options, Path(page).absolute().as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def measure(pages, folder, widths=(360, 1280)):
    """What was found for each page and width, and the console's messages."""
    views = [(page, width) for page in pages for width in widths]
    frames = "".join(f'<iframe src="{page.as_uri()}" width="{width}"></iframe>' for page, width in views)
    (folder / "frames.html").write_text(f"<!DOCTYPE html><output></output>{frames}<script>{_MEASURE}</script>")
    done = chromium(folder / "frames.html", "--allow-file-access-from-files", "--dump-dom")
    found = json.loads(html.unescape(re.search("<output>(.*?)</output>", done.stdout)[1]))
    console = [line for line in done.stderr.splitlines() if ":CONSOLE" in line]
    return {(page.stem, width): own for (page, width), own in zip(views, found, strict=True)}, console
