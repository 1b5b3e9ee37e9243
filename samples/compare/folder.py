"""Times `tensorfuse classify` on a folder of JPEGs against PyTorch scripts, on the same cores.

usage: python -m samples.compare.folder [--device cpu] [--images N] [--photos FOLDER] [--peers NAME...]

All read the same files with the same seeded weights. Each is timed twice over: as a
whole process, and from when its model is ready until its last result.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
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

from . import ours, report
from .results import Results

ROOT = Path(__file__).resolve().parents[2]
SIZES = [(500, 375), (500, 333), (375, 500), (640, 480)]  # as photos on the web and in ImageNet
GENERATED = 1000  # photos, which repeat to fill the folder
PEERS = {"cuda": ["timm", "torchvision"], "cpu": ["timm"]}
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


def repeat(originals: Path, folder: Path, count: int) -> None:
    paths = sorted(originals.iterdir())
    folder.mkdir()
    for index in range(count):
        shutil.copyfile(paths[index % len(paths)], folder / f"{index:06}.jpg")


def time_process(command: list[str | Path]) -> Timing:
    """The programs print a JSON line an image, and then their own clock on standard error."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    seconds = time.perf_counter() - start
    clock = re.search(r"in ([0-9.]+) s", done.stderr)
    if done.returncode or not clock:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    lines = map(json.loads, done.stdout.splitlines())
    return Timing(seconds, float(clock[1]), {at["file"]: at["top"][0]["index"] for at in lines})


def record(results: Results, engine: str, runs: list[Timing]) -> None:
    """All the images count as one batch."""
    for title, seconds in (
        ("once the model is ready", [run.ready_seconds for run in runs]),
        ("the whole process", [run.process_seconds for run in runs]),
    ):
        count = len(runs[0].classes)
        row = {"model": title, "batch": count, "threads": 0, "engine": engine, "status": "ok"}
        rate = round(count / statistics.median(seconds), 1)
        for one in seconds:
            results.record({**row, "p50_us": round(one * 1e6, 1), "images_per_s": rate})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=ROOT / "build/tensorfuse")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--architecture", default="mobilenetv2_100")
    parser.add_argument("--images", type=int, default=20000)
    parser.add_argument("--photos", type=Path, help="your own JPEGs, in place of generated ones")
    parser.add_argument("--peers", nargs="+", choices=PEERS["cuda"])
    parser.add_argument("--out", type=Path, default=ROOT / "build/compare", help="for folder.json")
    options = parser.parse_args()
    command, cores = options.command.resolve(), len(os.sched_getaffinity(0))
    results = Results(ours.about(str(command), options.device, "samples.compare.folder"))
    results.path = options.out / "folder.json"

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, generated, photos = Path(scratch), Path(scratch, "generated"), Path(scratch, "photos")
        generated.mkdir()
        with multiprocessing.Pool(cores) as pool:
            count = 0 if options.photos else min(GENERATED, options.images)
            writing = pool.starmap_async(write_photo, [(generated, i) for i in range(count)])
            write_model(options.architecture, checkpoint)
            writing.get()
        repeat(options.photos or generated, photos, options.images)
        model = checkpoint / "model.tfuse"
        subprocess.run([command, "convert", checkpoint, "-o", model], check=True)
        size = statistics.mean(path.stat().st_size for path in photos.iterdir())
        print(
            f"{options.architecture}, {options.images} JPEGs of {size / 1000:.0f} kB on average, "
            f"{cores} cores, {options.device}",
            flush=True,
        )
        classify = [command, "classify", model, photos, "--json", "--device", options.device]
        runs = [time_process(classify) for _ in range(RUNS)]
        record(results, "tensorfuse", runs)
        for name in options.peers or PEERS[options.device]:
            script = [sys.executable, "-m", f"samples.compare.folder_{name}"]
            peer = time_process([*script, checkpoint, photos, options.device])
            if any(run.classes.keys() != peer.classes.keys() for run in runs):
                sys.exit(f"the {name} script did not classify the same files")
            record(results, name, [peer])
            same = sum(runs[0].classes[file] == index for file, index in peer.classes.items())
            print(f"The best class is {name}'s for {same} of {options.images} images.", flush=True)
    print(f"\n{report.table(results.lines(), 'rate')}")


if __name__ == "__main__":
    main()
