"""A peer of folder.py: classifies a folder with torchvision's GPU decoder and the compiled model.

usage: python -m samples.compare.folder_torchvision CHECKPOINT FOLDER cuda|cpu

Threads read and decode the next batches, while this one resizes on the device, photos of one size
together. The model is compiled with freezing, and on a GPU replayed as a CUDA graph in FP16.
"""

import json
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import timm
import timm.data
import torch
import torch._inductor.config as inductor
from torchvision.io import ImageReadMode, decode_jpeg, read_file

BATCH = 128
DECODERS = 3


def decoded_batches(files: list[str], device: torch.device) -> Iterator[list[torch.Tensor]]:
    def decode(first: int) -> list[torch.Tensor]:
        encoded = [read_file(file) for file in files[first : first + BATCH]]
        return list(decode_jpeg(encoded, ImageReadMode.RGB, device))

    with ThreadPoolExecutor(DECODERS) as pool:
        coming: deque[Future[list[torch.Tensor]]] = deque()
        for first in range(0, len(files), BATCH):
            coming.append(pool.submit(decode, first))
            if len(coming) > DECODERS:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)


def fit(photos: list[torch.Tensor], short_side: int, batch: torch.Tensor) -> list[int]:
    """Fills the batch with the photos' centres, and returns the order in which they lie there."""
    sizes = defaultdict(list)
    for index, photo in enumerate(photos):
        sizes[photo.shape[1:]].append(index)
    side, crops = batch.shape[-1], []
    for size, indices in sizes.items():
        alike = torch.stack([photos[i] for i in indices]) if indices[1:] else photos[indices[0]][None]
        height, width = (short_side * length // min(size) for length in size)
        resized = torch.nn.functional.interpolate(
            alike.float(), (height, width), mode="bicubic", antialias=True
        )
        top, left = round((height - side) / 2), round((width - side) / 2)
        crops.append(resized[..., top : top + side, left : left + side])
    torch.cat(crops, out=batch[: len(photos)])
    return [index for indices in sizes.values() for index in indices]


@torch.no_grad()
def main() -> None:
    checkpoint, folder, device = Path(sys.argv[1]), Path(sys.argv[2]), torch.device(sys.argv[3])
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    architecture = json.loads((checkpoint / "config.json").read_text())["architecture"]
    model = timm.create_model(architecture, checkpoint_path=checkpoint / "model.safetensors")
    model.eval().to(device, dtype, memory_format=torch.channels_last)
    config = timm.data.resolve_model_data_config(model)
    mean, std = (255 * torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))
    batch = torch.zeros(BATCH, *config["input_size"], device=device)
    short_side = int(batch.shape[-1] / config["crop_pct"])
    files = sorted(map(str, folder.iterdir()))
    inductor.freezing = True

    @torch.compile(mode="reduce-overhead", dynamic=False)
    def classify(images: torch.Tensor) -> torch.Tensor:
        normal = ((images.clamp(0, 255) - mean) / std).to(dtype, memory_format=torch.channels_last)
        return torch.stack(tuple(model(normal).float().softmax(1).topk(5)), 2)

    for _ in range(3):  # it compiles, captures the graph and sets up nvJPEG
        fit(next(decoded_batches(files[:BATCH], device)), short_side, batch)
        classify(batch).cpu()

    start = time.perf_counter()
    results = [  # nothing here waits for the GPU
        (fit(photos, short_side, batch), classify(batch).clone()) for photos in decoded_batches(files, device)
    ]
    for number, (order, best) in enumerate(results):
        for index, row in zip(order, best.tolist(), strict=False):
            top = [{"index": int(i), "probability": p} for p, i in row]
            print(json.dumps({"file": files[number * BATCH + index], "top": top}))
    print(f"{len(files)} classified in {time.perf_counter() - start:.3f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
