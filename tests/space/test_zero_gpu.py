import os
import subprocess
import sys
from pathlib import Path


def test_functions_layers_and_accelerated_models_under_the_real_emulation():
    # The package demands an address, which it calls only once an app is launched.
    settings = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": "unused"}
    program = Path(__file__).with_name("on_zero_gpu.py")
    run = subprocess.run(
        [sys.executable, program], env=os.environ | settings, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
