"""Classifies a folder of photos on Ray Data, with one TensorFuse context in each worker.

    python classify_folder.py MODEL.tfuse PHOTOS RESULTS --workers 4

RESULTS becomes a folder of JSON lines. Without --address, a private Ray starts on this machine's loopback.
"""

import argparse
import atexit
import os
import shutil
import site
import tempfile
from pathlib import Path
from typing import Any

import tensorfuse

BATCH = 32
EXTENSIONS = ["jpg", "jpeg", "png", "webp", "bmp", "gif"]


class Classifier:
    def __init__(self, model: bytes, device: str) -> None:
        self.context = tensorfuse.Context(tensorfuse.Model(model), device=device, batch=BATCH, threads=1)

    def __call__(self, files: dict[str, Any]) -> dict[str, Any]:
        """A file that cannot be decoded gives a row with an error, and the others go on."""
        rows = [
            {"file": path, "index": -1, "label": "", "probability": 0.0, "error": ""}
            for path in files["path"]
        ]
        prepared = {}
        for i, contents in enumerate(files["bytes"]):
            try:
                prepared[i] = self.context.prepare(bytes(contents))
            except tensorfuse.Error as error:
                rows[i]["error"] = str(error)
        for i, (best,) in zip(
            prepared, self.context.classify_prepared(list(prepared.values()), top=1), strict=True
        ):
            rows[i].update(index=best.index, label=best.label or "", probability=best.probability)
        return {key: [row[key] for row in rows] for key in rows[0]}


def keep_ray_local() -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds to loopback, on Linux too

    # Even with usage statistics off, Ray asks the clouds' metadata servers where it runs, unless this file is
    # in the home folder. So it gets a home of its own.
    home = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, home)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", help="a folder or a URL that every worker can read")
    parser.add_argument("results", help="a folder or a URL that every worker can write")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--gpu", action="store_true", help="give each worker a GPU")
    parser.add_argument("--address", help="a running cluster")
    arguments = parser.parse_args()

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not arguments.address:
        keep_ray_local()
    import ray  # it reads the environment as it is imported

    if arguments.address:
        ray.init(arguments.address)
    else:
        ray.init("local", include_dashboard=False, num_cpus=arguments.workers + 1)  # one reads and writes

    files = ray.data.read_binary_files(arguments.photos, include_paths=True, file_extensions=EXTENSIONS)
    files.map_batches(
        Classifier,
        fn_constructor_args=(arguments.model.read_bytes(), "cuda" if arguments.gpu else "cpu"),
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        batch_size=BATCH,
        num_cpus=1,
        num_gpus=int(arguments.gpu),
    ).write_json(arguments.results)


if __name__ == "__main__":
    main()
