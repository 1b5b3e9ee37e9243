"""TensorFuse, an inference engine for convolutional networks.

>>> context = Context(Model("resnet18.tfuse"))
>>> context.classify_encoded(Path("cat.jpg").read_bytes())[0].label
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _library
from ._arrays import CudaArray
from ._library import Error, Status, as_int, check, library

__all__ = ["Context", "CudaArray", "Error", "Model", "Prediction", "Status", "TensorInfo", "describe_system"]

_Self = TypeVar("_Self", bound="_Handle")
_DEVICES = ("auto", "cpu", "cuda")
_PRECISIONS = ("auto", "fp16", "fp32")
_NO_FUSION, _IGNORE_ORIENTATION = 1, 2


class Prediction(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple's method
    probability: float
    label: str | None


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one image: (channels, height, width), or (channels,) for a vector


def _text(text: bytes | None) -> str | None:
    return None if text is None else text.decode()


def _tensor_info(info: _library.TensorInfo) -> TensorInfo:
    return TensorInfo(info.name.decode(), (info.channels, info.height, info.width)[: info.rank - 1])


def _json_from(function: Callable[..., int], *arguments: object) -> dict[str, Any]:
    text = ctypes.c_char_p()
    check(function(*arguments, ctypes.byref(text)))
    try:
        return dict(json.loads(text.value or b""))
    finally:
        library().tfuse_free(text)


def _pointers(addresses: Sequence[int | None]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def describe_system() -> dict[str, Any]:
    """The library's version, its back ends and the devices found."""
    return _json_from(library().tfuse_describe_system)


class _Owner:
    """Frees a C object once neither its handle nor any call in progress refers to it."""

    def __init__(self, create: Callable[..., int], free: Callable[..., None], *arguments: object) -> None:
        self._as_parameter_ = ctypes.c_void_p()
        check(create(*arguments, ctypes.byref(self._as_parameter_)))
        weakref.finalize(self, free, self._as_parameter_).atexit = False  # other threads may still be running


class _Handle:
    _owner: _Owner | None

    def _open(self) -> _Owner:
        owner = self._owner
        if owner is None:
            raise ValueError(f"the {type(self).__name__} is closed")
        return owner

    def close(self) -> None:
        """Gives the memory back now, or as soon as calls on other threads have ended."""
        self._owner = None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Model(_Handle):
    """A .tfuse file, from its path or its bytes. Any number of contexts and threads may share it."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        c = library()
        if isinstance(source, bytes):
            self._owner = _Owner(c.tfuse_model_load_memory, c.tfuse_model_free, source, len(source))
        elif b"\0" in os.fsencode(source):
            raise ValueError("the path holds a zero byte")
        else:
            self._owner = _Owner(c.tfuse_model_load, c.tfuse_model_free, os.fsencode(source))

    def label(self, index: int) -> str | None:
        return _text(library().tfuse_model_label(self._open(), as_int("index", index)))


class Context(_Handle):
    """A model planned for one device, input size and batch. Threads that share one take turns to run it."""

    def __init__(
        self,
        model: Model,
        *,
        device: str = "auto",
        precision: Literal["auto", "fp16", "fp32"] = "auto",
        threads: int = 0,
        batch: int = 1,
        size: tuple[int, int] = (0, 0),
        fusion: bool = True,
        orient: bool = True,
    ) -> None:
        """`device` is auto, cpu, cuda or cuda:N, `size` the input's height and width; 0 is the default."""
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
            raise ValueError(f"device is {device!r}, but must be auto, cpu, cuda or cuda:N")
        if precision not in _PRECISIONS:
            raise ValueError(f"precision is {precision!r}, but must be auto, fp16 or fp32")
        kind, _, index = device.partition(":")
        options = _library.Options(
            size=ctypes.sizeof(_library.Options),
            device=_DEVICES.index(kind),
            device_index=as_int("the device's index", int(index or 0)),
            precision=_PRECISIONS.index(precision),
            threads=as_int("threads", threads),
            batch=as_int("batch", batch),
            height=as_int("height", size[0]),
            width=as_int("width", size[1]),
            flags=(0 if fusion else _NO_FUSION) | (0 if orient else _IGNORE_ORIENTATION),
        )
        c = library()
        self._owner = _Owner(
            c.tfuse_context_create, c.tfuse_context_free, model._open(), ctypes.byref(options)
        )
        self._turn = threading.Lock()
        self.device: str = c.tfuse_context_device(self._owner).decode()
        self.input = _tensor_info(c.tfuse_context_input(self._owner).contents)
        self.outputs: list[TensorInfo] = []
        while output := c.tfuse_context_output(self._owner, len(self.outputs)):
            self.outputs.append(_tensor_info(output.contents))

    @contextmanager
    def _alone(self) -> Iterator[_Owner]:
        with self._turn:
            yield self._open()

    def describe(self) -> dict[str, Any]:
        """The layers, their shapes and work, the kernels that run them, and the memory in use."""
        with self._alone() as context:
            return _json_from(library().tfuse_context_describe, context)

    def measure(self, seconds: float = 1, *, profile: bool = False) -> dict[str, Any]:
        """Times full batches; with `profile`, each launch too."""
        with self._alone() as context:
            return _json_from(library().tfuse_context_measure, context, seconds, profile)

    def run(self, tensor: ArrayLike) -> list[NDArray[np.float32]]:
        """Every output for normalised floats of shape (count, channels, height, width)."""
        array = np.asarray(tensor)
        if array.dtype.kind != "f":
            raise TypeError(f"the input is {array.dtype}, but must be floats; `classify` takes pictures")
        array = np.require(array, np.float32, ("C", "A"))
        view = _arrays.view_of(array.__array_interface__)
        count = _arrays.check_batch("the input", view, self.input.shape, np.float32)
        results = [np.empty((count, *output.shape), np.float32) for output in self.outputs]
        with self._alone() as context:
            check(
                library().tfuse_run(context, view.address, count, _pointers([r.ctypes.data for r in results]))
            )
        return results

    def _rank(
        self, function: Callable[..., int], data: object, count: int, top: int
    ) -> list[list[Prediction]]:
        top = min(as_int("top", top), self.outputs[0].shape[0])
        best = (_library.Prediction * (count * top))()
        with self._alone() as context:
            check(function(context, data, count, top, best))
            flat = [Prediction(item.index, item.probability, _text(item.label)) for item in best]
        return [flat[i * top : (i + 1) * top] for i in range(count)]

    def classify(
        self, images: Sequence[ArrayLike] | NDArray[np.uint8], top: int = 5, *, bgr: bool = False
    ) -> list[list[Prediction]]:
        """The best classes of each picture: bytes of shape (height, width[, channels]), of any size."""
        arrays = [np.asarray(image) for image in images]
        arrays = [
            a if _arrays.has_image_layout(_arrays.view_of(a.__array_interface__)) else a.copy()
            for a in arrays
        ]
        pictures = [_arrays.image_of(_arrays.view_of(array.__array_interface__), bgr) for array in arrays]
        return self._rank(
            library().tfuse_classify, (_library.Image * len(pictures))(*pictures), len(pictures), top
        )

    def classify_encoded(self, file: bytes, top: int = 5) -> list[Prediction]:
        """The best classes for the bytes of one image file."""
        return self.classify_prepared([self.prepare(file)], top)[0]

    def prepare(self, file: bytes) -> NDArray[np.uint8]:
        """Decodes, resizes and crops an image file. Any number of threads may do this at once."""
        pixels = np.empty((*self.input.shape[1:], 3), np.uint8)
        check(library().tfuse_prepare(self._open(), file, len(file), pixels.ctypes.data))
        return pixels

    def classify_prepared(self, pixels: ArrayLike, top: int = 5) -> list[list[Prediction]]:
        """The best classes for a sequence of the results of `prepare`."""
        array = np.ascontiguousarray(pixels)
        if len(array) == 0:
            return []
        view = _arrays.view_of(array.__array_interface__)
        count = _arrays.check_batch("pixels", view, (*self.input.shape[1:], 3), np.uint8)
        return self._rank(library().tfuse_classify_prepared, view.address, count, top)

    def _device_outputs(
        self, outputs: Sequence[CudaArray | None], count: int
    ) -> ctypes.Array[ctypes.c_void_p]:
        if len(outputs) != len(self.outputs):
            raise ValueError(f"{len(outputs)} outputs were given, but the model has {len(self.outputs)}")
        views = [None if output is None else _arrays.cuda_view(output) for output in outputs]
        for view, (name, shape) in zip(views, self.outputs, strict=True):
            if view and (
                _arrays.check_batch(f"output '{name}'", view, shape, np.float32) != count or view.read_only
            ):
                raise ValueError(f"output '{name}' must be writable and hold {count} images")
        return _pointers([view.address if view else None for view in views])

    def enqueue(self, tensor: CudaArray, outputs: Sequence[CudaArray | None], stream: int) -> None:
        """`run` on float32 CUDA tensors, on a stream such as torch.cuda.current_stream().cuda_stream.

        It does not wait: keep the tensors and the context until the stream has done the work.
        """
        view = _arrays.cuda_view(tensor)
        count = _arrays.check_batch("the input", view, self.input.shape, np.float32)
        with self._alone() as context:
            check(
                library().tfuse_enqueue(
                    context, view.address, count, self._device_outputs(outputs, count), stream
                )
            )

    def enqueue_images(
        self,
        images: Sequence[CudaArray],
        outputs: Sequence[CudaArray | None],
        stream: int,
        *,
        bgr: bool = False,
    ) -> None:
        """`enqueue` for pictures as `classify` takes them, which the GPU resizes."""
        pictures = [_arrays.image_of(_arrays.cuda_view(image), bgr) for image in images]
        count = len(pictures)
        array = (_library.Image * count)(*pictures)
        with self._alone() as context:
            check(
                library().tfuse_enqueue_images(
                    context, array, count, self._device_outputs(outputs, count), stream
                )
            )
