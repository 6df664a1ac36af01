"""No library may report to its makers from a process that runs Slugline."""

import os
import subprocess
import sys

import pytest

VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION")
# It prints the variables as they are when the first of these libraries is about to be imported.
IMPORT_HOOK = f"""
import os, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name in ("onnxruntime", "huggingface_hub", "transformers"):
            print(*(os.environ.get(variable) for variable in {VARIABLES}), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Finder())
"""


def run_python(program, home):
    env = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), "XDG_DATA_HOME": str(home)}
    return subprocess.check_output([sys.executable, "-c", program], env=env, text=True)


@pytest.mark.parametrize(
    "module",
    [
        "slugline.classifier.engines.onnx_engine",
        "slugline_trainer.transformer.backbone",
        "slugline_trainer.export.cpu_engine",
    ],
)
def test_telemetry_is_disabled_before_its_library_is_imported(module, tmp_path):
    assert run_python(f"{IMPORT_HOOK}\nimport {module}", tmp_path).split() == ["1", "1", "1"]


def test_the_python_api_stores_no_device_id(transformer_model, tmp_path):
    program = (
        "from slugline import Classifier\n"
        f"print(len(Classifier({str(transformer_model)!r}, device='cpu').classify(['goal'])))"
    )
    assert run_python(program, tmp_path).split() == ["1"]
    assert list(tmp_path.iterdir()) == []


def test_telemetry_is_disabled_in_libraries_that_the_program_imported_first(tmp_path):
    program = """
import sys, types
import huggingface_hub.constants
sys.modules["onnxruntime"] = types.SimpleNamespace(disable_telemetry_events=lambda: print("off"))
import slugline
print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)
"""
    assert run_python(program, tmp_path).split() == ["off", "True"]
