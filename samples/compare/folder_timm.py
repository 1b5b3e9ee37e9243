"""A peer of folder.py: classifies a folder with timm's own loader, with a worker on every core.

usage: python -m samples.compare.folder_timm CHECKPOINT FOLDER cuda|cpu

The workers hand over bytes, which timm's prefetcher normalises on the device. On a GPU the model runs
channels-last in FP16.
"""

import json
import os
import sys
import time
from pathlib import Path

import timm
import timm.data
import torch

BATCH = 64


@torch.inference_mode()
def main() -> None:
    checkpoint, folder, device = Path(sys.argv[1]), sys.argv[2], torch.device(sys.argv[3])
    on_gpu = device.type == "cuda"
    dtype = torch.float16 if on_gpu else torch.float32
    architecture = json.loads((checkpoint / "config.json").read_text())["architecture"]
    model = timm.create_model(architecture, checkpoint_path=checkpoint / "model.safetensors")
    model.eval().to(device, dtype, memory_format=torch.channels_last)
    config = timm.data.resolve_model_data_config(model)
    dataset = timm.data.ImageDataset(folder)

    def classify(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = model(images.contiguous(memory_format=torch.channels_last))
        probabilities, indices = logits.float().softmax(1).topk(5)
        return probabilities, indices

    for size in {BATCH, len(dataset) % BATCH or BATCH}:  # cuDNN loads its kernels at first use
        classify(torch.zeros(size, *config["input_size"], device=device, dtype=dtype))[0].cpu()

    start = time.perf_counter()
    loader = timm.data.create_loader(
        dataset,
        batch_size=BATCH,
        num_workers=len(os.sched_getaffinity(0)),
        use_prefetcher=True,
        pin_memory=on_gpu,
        device=device,
        img_dtype=dtype,
        **config,
    )
    results = [classify(images) for images, _ in loader]  # nothing here waits for the GPU
    probabilities, indices = (torch.cat(parts).tolist() for parts in zip(*results, strict=True))
    for file, row, classes in zip(dataset.filenames(absolute=True), probabilities, indices, strict=True):
        top = [{"index": i, "probability": p} for i, p in zip(classes, row, strict=True)]
        print(json.dumps({"file": file, "top": top}))
    print(f"{len(dataset)} classified in {time.perf_counter() - start:.3f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
