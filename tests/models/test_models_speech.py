"""Models of speech, against ONNX Runtime."""

import numpy as np
import pytest
import transformers

from graphs import assert_agree
from pair import PRECISIONS, Pair

pytestmark = pytest.mark.models


def vowels(rate):
    """Half a second of faint noise, and then a second of a voice that glides from one vowel to another."""
    time = np.arange(rate) / rate
    pitch = 130 - 30 * time + 8 * np.sin(20 * time)
    orders = np.arange(1, 28)[:, None]
    formants = 750 - 450 * time, 1150 + 1100 * time, 2600
    strengths = sum(1 / (1 + ((orders * pitch - formant) / 70) ** 2) for formant in formants) / orders
    voice = (strengths * np.sin(2 * np.pi * orders * pitch.cumsum() / rate)).sum(0) * np.sin(3 * np.pi * time) ** 2
    sound = np.concatenate([np.zeros(rate // 2), 0.5 * voice / np.abs(voice).max()])
    return (sound + 1e-3 * np.random.default_rng(0).standard_normal(len(sound))).astype(np.float32)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_whisper(precision):
    """The encoder stays at default precision: storing its values as fp16 costs over 2e-2, in PyTorch as well."""
    mel = transformers.WhisperFeatureExtractor()(vowels(16000), sampling_rate=16000, return_tensors="np")
    [audio] = Pair("whisper_encoder").check({"mel": mel.input_features})
    decoder = Pair("whisper_decoder", precision)
    tokens = [50258, 50259, 50359, 50363]  # Start, English, transcribe, no timestamps.
    for _ in range(3):
        [logits] = decoder.check({"tokens": np.array([tokens]), "audio": audio})
        tokens.append(logits[0, -1].argmax())


def test_piper():
    """Each stage magnifies rounding: ONNX Runtime's own sound is up to 3e-4 from that of a run in float64."""
    pair = Pair("piper")
    # After the text encoder, after the flow, and before the vocoder's last enlargement.
    cuts = ["/enc_p/proj/Conv_output_0", "/Mul_7_output_0", "/dec/LeakyRelu_2_output_0"]
    hello_world = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10]
    for phonemes in hello_world, hello_world[:6]:
        # Between the marks of start and end, each followed by a blank.
        ids = np.array([[1, 0, *(i for phoneme in phonemes for i in (phoneme, 0)), 2]])
        feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        assert_agree(*pair.check_in_stages(feed, cuts))
        [sound], [expected] = pair.ours.run(None, feed), pair.theirs.run(None, feed)
        assert np.abs(expected).max() > 0.1
        np.testing.assert_allclose(sound, expected, rtol=0, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero(rate):
    """Each runtime carries its own state through the sound. The two rates take the two branches of an If."""
    pair = Pair("silero")
    step, context = rate * 32 // 1000, rate * 4 // 1000
    chunks = np.lib.stride_tricks.sliding_window_view(vowels(rate), step + context)[::step]

    def listen(session):
        chances, state = [], np.zeros((2, 1, 128), np.float32)
        for chunk in chunks:
            chance, state = session.run(None, {"input": chunk[None], "state": state, "sr": np.array(rate)})
            chances.append(chance)
        return np.ravel(chances), state

    chances, state = listen(pair.ours)
    assert_agree([chances, state], listen(pair.theirs))
    assert chances[:12].max() < 0.5 < chances.max()
