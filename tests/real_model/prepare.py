"""Put llama.cpp and a small model in .tools/. Each step is skipped if it has been done."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools"
LLAMA_SERVER = TOOLS / "llama/bin/llama-server"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL_FILE = TOOLS / "smollm2-360m-instruct.gguf"


def run(*command):
    subprocess.run(command, check=True)


def install_llama():
    if shutil.which("micromamba") is None:
        sys.exit(f"Install micromamba, or link a llama-server of your own at {LLAMA_SERVER}.")
    run(
        "micromamba",
        "create",
        "-qy",
        "-p",
        TOOLS / "llama",
        "--override-channels",
        "-c",
        "conda-forge",
        "llama.cpp=*=cpu*",
    )


def make_model():
    python = TOOLS / "convert/bin/python"
    run(sys.executable, "-m", "venv", TOOLS / "convert")
    run(python, "-m", "pip", "install", "--quiet", "gguf", "huggingface_hub", "numpy")
    run(python, HERE / "convert.py", REPOSITORY, TOOLS / "weights", MODEL_FILE)


def prepare():
    if not LLAMA_SERVER.exists():
        install_llama()
    if not MODEL_FILE.exists():
        make_model()


if __name__ == "__main__":
    prepare()
