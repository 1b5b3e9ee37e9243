"""Times `tensorfuse classify` on a folder of JPEGs against a timm script, on the same cores.

usage: python -m samples.compare.folder [--device cpu] [--images N]

Both read the same generated files with the same seeded weights. Each is timed twice over: as a
whole process, and from when its model is ready until its last result.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
SIZES = [(500, 375), (500, 333), (375, 500), (640, 480)]  # as photos on the web and in ImageNet
RUNS = 3  # of ours, which is short enough for noise to matter


@dataclass
class Timing:
    process_seconds: float
    ready_seconds: float
    classes: dict[str, int]


@cache
def sample_photos() -> list[Image.Image]:
    paths = sorted((ROOT / "samples/photos").glob("*.jpg"))
    return [Image.open(path).convert("RGB") for path in paths]


def write_photo(folder: Path, index: int) -> None:
    """A part of a sample photo, with grain, so that it takes as many bytes as a real one."""
    random = np.random.default_rng(index)
    photo = sample_photos()[index % len(sample_photos())]
    left, top, right, bottom = random.uniform(0, 0.3, 4) * (*photo.size, *photo.size)
    width, height = SIZES[random.integers(len(SIZES))]
    box = (left, top, photo.width - right, photo.height - bottom)
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR, box))
    grain = random.integers(-12, 13, (height, width, 1), np.int16)
    grainy = (pixels + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(grainy).save(folder / f"{index:06}.jpg", quality=92)


def write_model(architecture: str, folder: Path) -> None:
    # Imported here, so that the seconds it takes pass while other processes write the photos.
    import timm
    from safetensors.torch import save_file

    from samples.compare import seeded

    model = timm.create_model(architecture)
    seeded.draw_weights(model)
    seeded.calibrate(model, seeded.pictures(0, 4, (3, 224, 224)))
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def time_process(command: list[str | Path]) -> Timing:
    """Both programs print a JSON line an image, and then their own clock on standard error."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    seconds = time.perf_counter() - start
    clock = re.search(r"in ([0-9.]+) s", done.stderr)
    if done.returncode or not clock:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    lines = map(json.loads, done.stdout.splitlines())
    return Timing(seconds, float(clock[1]), {at["file"]: at["top"][0]["index"] for at in lines})


def report(ours: list[Timing], peer: Timing) -> None:
    count = len(peer.classes)
    if any(run.classes.keys() != peer.classes.keys() for run in ours):
        sys.exit("the two programs did not classify the same files")
    print(f"{'images/s':24}{'tensorfuse':>12}{'timm':>12}{'ratio':>8}")
    for title, own_seconds, peer_seconds in (
        ("whole process", [run.process_seconds for run in ours], peer.process_seconds),
        ("once the model is ready", [run.ready_seconds for run in ours], peer.ready_seconds),
    ):
        own, other = count / statistics.median(own_seconds), count / peer_seconds
        print(f"{title:24}{own:12.0f}{other:12.0f}{own / other:8.2f}")
    same = sum(ours[0].classes[file] == index for file, index in peer.classes.items())
    print(f"the same best class for {same} of {count} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=ROOT / "build/tensorfuse")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--architecture", default="mobilenetv2_100")
    parser.add_argument("--images", type=int, default=5000)
    options = parser.parse_args()
    command, cores = options.command.resolve(), len(os.sched_getaffinity(0))

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, photos = Path(scratch), Path(scratch, "photos")
        photos.mkdir()
        with multiprocessing.Pool(cores) as pool:
            writing = pool.starmap_async(write_photo, [(photos, i) for i in range(options.images)])
            write_model(options.architecture, checkpoint)
            writing.get()
        model = checkpoint / "model.tfuse"
        subprocess.run([command, "convert", checkpoint, "-o", model], check=True)
        size = statistics.mean(path.stat().st_size for path in photos.iterdir())
        print(
            f"{options.architecture}, {options.images} JPEGs of {size / 1000:.0f} kB on average, "
            f"{cores} cores, {options.device}",
            flush=True,
        )
        classify = [command, "classify", model, photos, "--json", "--device", options.device]
        ours = [time_process(classify) for _ in range(RUNS)]
        script = [sys.executable, "-m", "samples.compare.folder_timm"]
        report(ours, time_process([*script, checkpoint, photos, options.device]))


if __name__ == "__main__":
    main()
