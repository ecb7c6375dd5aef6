"""Write the images of docs/images from the examples of the pages that show them.

    python docs/generate_images.py [PAGE ...]    # such as fit; by default all pages

For each image NAME.png of a page, the code blocks above it are run. The image is the NAME.png that
they write, or else the first row of figures of NAME.run/report.html. Screenshots need `chromium`.
"""

import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

from formulant.cli.output import log_to_stderr
from formulant.symbolic.search import prepare_kernels

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent / "tests"))

from browsers import (  # noqa: E402
    launch_chromium,
    open_strict_page,
    start_workbench,
    wait_for_figures,
)
from manual_examples import iter_code_blocks, run_code_blocks  # noqa: E402

IMAGE_LINK = re.compile(r"!\[.*\]\(images/(\w+)\.png\)")
VIEWPORT = {"width": 1280, "height": 912}
# Of a figure that an example writes. Screenshots keep their size, so that text stays sharp.
MAX_FIGURE_SIZE = (880, 520)
COLOR_COUNT = 128


def capture_report(name):
    with launch_chromium() as browser, open_strict_page(browser, viewport=VIEWPORT) as page:
        page.goto(Path(f"{name}.run/report.html").resolve().as_uri())
        wait_for_figures(page)
        figures = page.locator(".figures").first
        row_height = figures.locator("figure").first.bounding_box()["height"]
        return page.screenshot(full_page=True, clip=figures.bounding_box() | {"height": row_height})


def capture_workbench():
    with (
        launch_chromium() as browser,
        start_workbench("examples/algae.csv") as server,
        open_strict_page(browser, viewport=VIEWPORT) as page,
    ):
        with page.expect_response("**/check"):
            page.goto(server.address)
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("button", name="Resume").wait_for()
        page.get_by_role("heading", name="Pick a formula").wait_for()
        page.locator("nav [aria-current]", has_not_text=re.compile("starting|running")).wait_for()
        wait_for_figures(page)
        return page.screenshot()


def build_image(name):
    if (path := Path(f"{name}.png")).exists():
        image = Image.open(io.BytesIO(path.read_bytes()))
        image.thumbnail(MAX_FIGURE_SIZE, Image.Resampling.LANCZOS)
        return image
    screenshot = capture_workbench() if name == "workbench" else capture_report(name)
    return Image.open(io.BytesIO(screenshot))


def write_images(page):
    for line_number, line in enumerate(page.read_text("utf-8").splitlines(), 1):
        for name in IMAGE_LINK.findall(line):
            blocks = [block for block in iter_code_blocks(page) if block[0] < line_number]
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                shutil.copytree(DOCS.parent / "examples", "examples")
                run_code_blocks(page, blocks)
                image = build_image(name).convert("RGB")
            path = DOCS / "images" / f"{name}.png"
            image.quantize(COLOR_COUNT, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
            print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)


if __name__ == "__main__":
    # The examples' own messages are captured, so a wait for the compiler would look like a hang.
    with log_to_stderr():
        prepare_kernels()
    for page in [DOCS / f"{name}.md" for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        write_images(page)
