"""Libraries that import `onnxruntime` themselves. Usage: programs.py ENGINE NAME OUT.pickle"""

import pickle
import sys
from pathlib import Path

import numpy as np

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def piper():
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    files = [hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")]
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    pieces = PiperVoice.load(*files).synthesize("The ferry left. It was seven.", quiet)
    return [], [piece.audio_float_array for piece in pieces]


def rapidocr():
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (420, 130), "white")
    ImageDraw.Draw(page).text(
        (20, 15), "The ferry left\nat seven", "black", ImageFont.load_default(40)
    )
    read = RapidOCR()(np.array(page))
    assert "ferry" in read.txts[0]
    return read.txts, [np.float32(read.scores), np.float32(read.boxes)]


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model, time = load_silero_vad(onnx=True), torch.arange(16000) / 16000
    hum = sum(torch.sin(900 * k * (time + time**2 / 8)) / k for k in range(1, 20))
    sound = hum * torch.sin(9 * time) ** 2 / 4
    chances = [model.audio_forward(sound, rate).numpy() for rate in (16000, 8000)]
    return [], [*chances, model.audio_forward(torch.stack([sound, -sound]), 16000).numpy()]


def magika():
    from magika import Magika

    root = Path(__file__).parents[3]
    found = Magika().identify_paths([root / "README.md", root / "CMakeLists.txt", Path(__file__)])
    return [str(each.output.label) for each in found], [np.float32([x.score for x in found])]


if __name__ == "__main__":
    engine, name, output = sys.argv[1:]
    if engine == "tenon":
        import tenon.onnxruntime

        tenon.onnxruntime.install()
    Path(output).write_bytes(pickle.dumps(globals()[name]()))
    has_library = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    assert has_library == (engine != "tenon")
