"""Makes a network's files: seeded weights for every engine, a few inputs, and PyTorch's outputs."""

import copy
import itertools
import json
import subprocess
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from . import seeded
from .cases import BLOCKS, LAYERS, Network, Setup, relative_error

PICTURES = 3


class Block(nn.Sequential):
    has_skip = False

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = super().forward(x)
        return x + y if self.has_skip else y


def build_block(name: str) -> Block:
    _, channels, hidden, out = BLOCKS[name]
    tail = nn.Conv2d(hidden, hidden, 3, 1, 1, groups=hidden), nn.ReLU6(True), nn.Conv2d(hidden, out, 1)
    if hidden == channels:
        return Block(*tail, nn.ReLU6(True))
    block = Block(nn.Conv2d(channels, hidden, 1), nn.ReLU6(True), *tail)
    block.has_skip = True
    return block


def build_layer(name: str) -> Block:
    _, channels, terms = LAYERS[name]
    if not terms:
        return Block(nn.Conv2d(channels, channels, 3, 1, 1), nn.ReLU(True))
    depthwise = nn.Conv2d(channels, terms * channels, 3, 1, 1, groups=channels, bias=False)
    return Block(depthwise, nn.Conv2d(terms * channels, channels, 1), nn.ReLU(True))


def is_from_torchvision(name: str) -> bool:
    return not timm.is_model(name) and name in torchvision.models.list_models(torchvision.models)


def build(network: Network) -> Any:
    if network.is_block:
        return (build_block if network.name in BLOCKS else build_layer)(network.name)
    if not is_from_torchvision(network.name):
        return timm.create_model(network.name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about first weights, which are replaced
        return torchvision.models.get_model(network.name)


def fold_batch_norm(model: nn.Module) -> nn.Module:
    """As a deployment would. It goes by the order of declaration, so check the result."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for (first, conv), (second, norm) in itertools.pairwise(list(parent.named_children())):
            pair = isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            if pair and conv.out_channels == norm.num_features:
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, getattr(norm, "act", nn.Identity()))
    return model


def load_module(setup: Setup, network: Network) -> Any:
    return torch.load(setup.file(network, "pt"), weights_only=False)


def write_onnx(model: nn.Module, example: torch.Tensor, path: Path) -> Path:
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names: dict[str, Any] = {"input_names": ["input"], "output_names": ["output"]}
        torch.onnx.export(model, (example,), partial, opset_version=20, dynamo=False, **names)
    return partial.replace(path)


def write_checkpoint(setup: Setup, network: Network) -> None:
    model = build(network)
    seeded.draw_weights(model.eval())
    seeded.calibrate(model, seeded.pictures(100, 6, network.shape))
    inputs = torch.from_numpy(seeded.pictures(0, PICTURES, network.shape))
    outputs = model(inputs).numpy()
    folded = fold_batch_norm(model)
    sound = relative_error(folded(inputs[:1]).numpy(), outputs) < 1e-4
    torch.save(folded if sound else model, setup.file(network, "pt"))

    if not network.is_block and not is_from_torchvision(network.name):
        folder = setup.file(network, "timm")
        folder.mkdir(exist_ok=True)
        config = {
            "architecture": network.name.split(".")[0],
            "num_classes": model.num_classes,
            "pretrained_cfg": {"input_size": network.shape},
        }
        (folder / "config.json").write_text(json.dumps(config))
        tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
        save_file(tensors, folder / "model.safetensors")
    np.save(setup.file(network, "inputs.npy"), inputs.numpy())
    np.save(setup.file(network, "outputs.npy"), outputs)  # last, as the sign that all is there


def onnx_file(setup: Setup, network: Network, batch: int) -> Path:
    path = setup.file(network, f"{batch}.onnx")
    if path.exists():
        return path
    return write_onnx(load_module(setup, network), torch.zeros(batch, *network.shape), path)


@torch.no_grad()
def export(setup: Setup, network: Network, onnx_batches: list[int]) -> None:
    """Keeps what an earlier run made, but converts anew, since the command may have changed."""
    torch.set_num_threads(1)
    if not setup.file(network, "outputs.npy").exists():
        write_checkpoint(setup, network)
    for batch in onnx_batches:
        onnx_file(setup, network, batch)

    def convert(source: Path) -> subprocess.CompletedProcess[str]:
        command = [setup.command, "convert", str(source), "-o", str(setup.file(network, "tfuse"))]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    setup.file(network, "tfuse").unlink(missing_ok=True)
    if not setup.file(network, "timm").exists() or convert(setup.file(network, "timm")).returncode:
        result = convert(onnx_file(setup, network, 1))
        if result.returncode:
            raise RuntimeError(result.stderr)
