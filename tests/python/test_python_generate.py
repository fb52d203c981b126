"""The generator, on small models whose right tokens are known."""

import itertools
import json
import os
import subprocess
import sys
import threading

import numpy as np
import onnxruntime
import pytest
import tokenizers

import ingot
import llama
import tiny

SIZE = llama.TINY
RANDOM = np.random.default_rng(0)
PROMPTS = [RANDOM.integers(0, SIZE.vocabulary, count).tolist() for count in (5, 1, 30, 12)]


def configure(folder, vocabulary, context=10000, shared=True, ends=(), **search):
    model = {"context_length": context, "vocab_size": vocabulary, "eos_token_id": list(ends), "decoder": {}}
    config = {"model": model, "search": {"past_present_share_buffer": shared} | search}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def summing(folder, table, kind="float", ids="int64", **config):
    """A recurrent model: the sum of all tokens so far chooses a row of `table` as the logits."""
    rows, vocabulary = table.shape
    graph = f"""({ids}[b, t] input_ids, float[b, 1] "past.0.recurrent")
        => ({kind}[b, t, {vocabulary}] logits, float[b, 1] "present.0.recurrent") {{
        x = Cast<to = 1>(input_ids)
        sum = ReduceSum(x, one)
        total = Add(sum, "past.0.recurrent")
        "present.0.recurrent" = Mod<fmod = 1>(total, rows)
        row = Cast<to = 7>("present.0.recurrent")
        logits = Gather(table, row) }}"""
    tiny.save(folder, graph, table=table, one=np.array([1]), rows=np.float32(rows))
    return configure(folder, vocabulary, **config)


def summed(table, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(table[sum(tokens) % len(table)].argmax()))
    return tokens[len(prompt) :]


TABLE = RANDOM.standard_normal((101, SIZE.vocabulary), np.float32)


@pytest.fixture(params=["shared", "growing", "recurrent"])
def model(request, tmp_path):
    """A folder, and a function that checks greedy tokens."""
    if request.param == "recurrent":
        return summing(tmp_path, TABLE), lambda prompt, tokens: tokens == summed(TABLE, prompt, len(tokens))
    llama.write(SIZE, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")

    def are_greedy(prompt, tokens):
        ids = np.array([prompt + tokens[:-1]])
        feed = {port.name: np.zeros((1, SIZE.key_heads, 0, SIZE.head), np.float16) for port in session.get_inputs()}
        [logits] = session.run(["logits"], feed | {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        rows = logits[0, len(prompt) - 1 :].astype(np.float32)
        # In fp16, the best two may tie.
        return (rows.max(1) - rows[range(len(tokens)), tokens] <= 4e-3 * np.abs(rows).max()).all()

    return configure(tmp_path, SIZE.vocabulary, llama.PLACES, request.param == "shared"), are_greedy


def take(tokens, count):
    taken = list(itertools.islice(tokens, count))
    assert len(taken) == count
    return taken


def test_sequences_start_and_end_at_different_times(model):
    folder, are_greedy = model
    generator = ingot.Generator(folder, sequences=4, chunk=8)
    streams = [generator.tokens(PROMPTS[i], sequence=i, max_tokens=count) for i, count in enumerate((9, 2, 12))]
    answers = [take(stream, 2) for stream in streams]
    answers[0] += take(streams[0], 2)
    answers.append(list(generator.tokens(PROMPTS[3], sequence=3, max_tokens=4)))
    for answer, stream in zip(answers, streams, strict=False):
        answer += stream
    assert list(map(len, answers)) == [9, 2, 12, 4]
    assert all(map(are_greedy, PROMPTS, answers))
    # It has been idle between the others.
    prompt = PROMPTS[1] + answers[1] + [7]
    assert are_greedy(prompt, list(generator.tokens(prompt, sequence=1, max_tokens=3)))


def test_a_conversation_is_continued_and_rewound(model):
    folder, are_greedy = model
    generator, prompt = ingot.Generator(folder), PROMPTS[2]
    answer = take(generator.tokens(prompt), 5)
    for again in prompt + answer + [1, 2, 3], prompt + answer[:2] + [4], prompt, [*prompt[:9], 5, 6], [8]:
        assert are_greedy(again, list(generator.tokens(again, max_tokens=3)))


@pytest.mark.parametrize("model", ["shared", "recurrent"], indirect=True)
def test_a_shared_prefix_is_not_run_again(model):
    generator, prompt = ingot.Generator(model[0]), PROMPTS[2]
    answer = list(generator.tokens(prompt, max_tokens=4))
    assert generator.statistics()[:2] == (len(prompt) - 1, 4)
    assert list(generator.tokens(prompt, max_tokens=4)) == answer
    next(generator.tokens([*prompt, *answer, 1, 2]))
    assert generator.statistics().prompt_tokens == len(prompt) - 1 + 2


@pytest.mark.parametrize("model", ["shared", "growing"], indirect=True)
def test_the_cache_grows(model):
    folder, are_greedy = model
    generator, prompts = ingot.Generator(folder, sequences=2), [PROMPTS[0], (PROMPTS[2] * 17)[:509]]
    before = generator.statistics().cache_bytes
    streams = [generator.tokens(prompt, sequence=i, max_tokens=7) for i, prompt in enumerate(prompts)]
    answers = map(list, zip(*zip(*streams, strict=True), strict=True))
    assert all(map(are_greedy, prompts, answers))
    assert generator.statistics().cache_bytes == 2 * before


def test_sequences_share_their_steps(tmp_path):
    generator = ingot.Generator(summing(tmp_path, TABLE, ids="int32"), sequences=8)
    streams = [generator.tokens([i], sequence=i, max_tokens=6) for i in range(8)]
    assert [list(stream) for stream in streams] == [summed(TABLE, [i], 6) for i in range(8)]
    assert generator.statistics().steps == 6


def test_an_iterator_that_is_closed_unread_ends_its_sequence(tmp_path):
    generator = ingot.Generator(summing(tmp_path, TABLE), sequences=2)
    generator.tokens([1, 2, 3], sequence=1).close()
    next(generator.tokens([4]))
    assert generator.statistics().prompt_tokens == 0


def test_end_tokens(tmp_path):
    expected = summed(TABLE, [3], 8)
    generator = ingot.Generator(summing(tmp_path, TABLE, ends=[expected[3], 9999]))
    assert list(generator.tokens([3])) == expected[: expected.index(expected[3]) + 1]
    assert list(generator.tokens([3], ignore_end=True, max_tokens=8)) == expected


# Sampling


def probabilities(logits, temperature, top_k=0, top_p=1.0):
    order = np.argsort(-logits, kind="stable")
    odds = np.exp((logits[order].astype(float) - logits.max()) / temperature)
    odds[top_k or len(odds) :] = 0
    odds[np.cumsum(odds) - odds >= top_p * odds.sum()] = 0
    return (odds / odds.sum())[np.argsort(order)]


@pytest.mark.parametrize(
    ("vocabulary", "dtype", "sampling"),
    [
        (77, np.float16, {"temperature": 1.5}),
        (77, np.float16, {"temperature": 3.0, "top_k": 10}),
        (77, np.float32, {"temperature": 2.0, "top_p": 0.7}),
        (5001, np.float32, {"temperature": 4.0, "top_k": 20, "top_p": 0.6}),
        (5001, np.float32, {"temperature": 300.0, "top_k": 5, "top_p": 0.5}),
        (5001, np.float32, {"temperature": 0.5, "top_p": 0.9}),
    ],
)
def test_draws_follow_the_distribution(tmp_path, vocabulary, dtype, sampling):
    logits = (3 * np.random.default_rng(1).standard_normal((1, vocabulary))).astype(dtype)
    logits[0, 5] = -np.inf
    generator = ingot.Generator(summing(tmp_path, logits, "float" if dtype == np.float32 else "float16"), sequences=8)
    streams = [generator.tokens([0], sequence=i, seed=i << 32, max_tokens=150, **sampling) for i in range(8)]
    counts = np.bincount([token for stream in streams for token in stream], minlength=vocabulary)
    expected = counts.sum() * probabilities(logits[0], **sampling)
    assert not counts[expected == 0].any()
    assert counts[expected > 10].all()
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-30}])
def test_the_repetition_penalty_in_a_large_vocabulary(tmp_path, sampling):
    logits = np.full((1, 262145), -9, np.float32)
    logits[0, [262144, 70000, 31, 32, 0]] = [4, 3, 1.75, -1, np.nan]
    logits[0, 100] = 3.5
    folder = summing(tmp_path, logits, do_sample=True, repetition_penalty=4.0)
    assert list(ingot.Generator(folder).tokens([100], max_tokens=4, **sampling)) == [262144, 70000, 31, 262144]


def test_a_seed_repeats_its_draws(tmp_path):
    generator = ingot.Generator(summing(tmp_path, TABLE, do_sample=True, top_k=40), sequences=2)
    first = list(generator.tokens([1], seed=5, max_tokens=12))
    other = generator.tokens([1], seed=6, max_tokens=12)
    assert list(generator.tokens([1, *first[:4]], sequence=1, seed=5, max_tokens=8)) == first[4:]
    assert list(other) != first
    assert list(generator.tokens([1], max_tokens=12)) != list(generator.tokens([1], max_tokens=12))


# Failures


def test_a_full_context_keeps_the_conversation(model):
    folder, are_greedy = model
    generator, answer = ingot.Generator(folder, context=16), []
    stream = generator.tokens(PROMPTS[3])
    with pytest.raises(ingot.InvalidArgument, match="context is full: it holds 16 tokens, and the prompt alone has 30"):
        generator.tokens(PROMPTS[2])
    with pytest.raises(ingot.InvalidArgument, match="context is full: all of its 16 tokens"):
        answer.extend(stream)
    assert len(answer) == 4
    assert are_greedy(PROMPTS[3], answer)
    assert list(generator.tokens(PROMPTS[3], max_tokens=4)) == answer


def test_cancelling_loses_nothing(model):
    folder, are_greedy = model
    generator, done = ingot.Generator(folder, sequences=2, chunk=4), threading.Event()
    other = generator.tokens(PROMPTS[0], sequence=1, max_tokens=5)
    answer = take(other, 2)

    def cancel():
        while not done.wait(0.001):
            generator.cancel()

    thread = threading.Thread(target=cancel)
    thread.start()
    try:
        with pytest.raises(ingot.Cancelled):
            list(generator.tokens(PROMPTS[2] * 50))
    finally:
        done.set()
        thread.join()
    assert are_greedy(PROMPTS[0], answer + take(other, 3))
    assert are_greedy(PROMPTS[2], list(generator.tokens(PROMPTS[2], max_tokens=3)))


def test_a_step_that_overflows_fp16_is_repeated(tmp_path, caplog):
    table = np.eye(16, dtype=np.float16)[np.roll(np.arange(16), -1)]
    table[5] *= 3000
    graph = """(int64[b, t] input_ids, float[b, 1] "past.0.conv")
        => (float16[b, t, 16] logits, float[b, 1] "present.0.conv") {
        x = Gather(table, input_ids)
        large = MatMul(x, up)
        logits = MatMul(large, down)
        "present.0.conv" = Neg("past.0.conv") }"""
    tiny.save(
        tmp_path, graph, table=table, up=np.eye(16, dtype=np.float16) * 64, down=np.eye(16, dtype=np.float16) / 64
    )
    assert list(ingot.Generator(configure(tmp_path, 16)).tokens([1], max_tokens=9)) == list(range(2, 11))
    assert "too large for fp16" in caplog.text


def test_a_model_too_large(tmp_path):
    folder = summing(tmp_path, np.zeros((3000, 1000), np.float32))
    with pytest.raises(ingot.OutOfMemory, match=r"too large for .*its weights take 12\.0 MB.*budget"):
        next(ingot.Generator(folder, device=ingot.Device(memory_budget=8 << 20)).tokens([1]))


def test_a_cache_that_doubles_is_not_held_twice(tmp_path):
    llama.write(SIZE._replace(layers=6), tmp_path / "model.onnx")
    device = ingot.Device(memory_budget=64 << 20)
    generator = ingot.Generator(tmp_path, sequences=32, device=device)
    next(generator.tokens(PROMPTS[0] * 103))
    assert generator.statistics().cache_bytes == 48 << 20


def test_a_cache_too_large(tmp_path):
    llama.write(SIZE, tmp_path / "model.onnx")
    generator = ingot.Generator(tmp_path, sequences=32, chunk=8000, device=ingot.Device(memory_budget=48 << 20))
    answer = list(generator.tokens(PROMPTS[0], max_tokens=3))
    with pytest.raises(ingot.OutOfMemory, match=r"its cache 134\.2 MB for 8192 tokens"):
        next(generator.tokens(PROMPTS[0] * 1000))
    assert list(generator.tokens(PROMPTS[0], max_tokens=3)) == answer


@pytest.mark.parametrize("name", ["genai_config.json", "model.onnx", "model.data", "tokenizer.json"])
def test_a_missing_file(tmp_path, name):
    llama.write(SIZE, tmp_path / "model.onnx")
    (tmp_path / name).unlink(missing_ok=True)
    with pytest.raises(ingot.FileError, match=name):
        ingot.generate(tmp_path, "Hello")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}}", "}", "line 1"),
        ("10000", "0", '"context_length" must be a whole number'),
        ("512", "513", "does not give 513 logits"),
        ("[]", '["x"]', "eos_token_id"),
        (
            '"decoder": {}',
            '"decoder": {"inputs": {"input_ids": "ids"}}',
            'cannot supply the model\'s input "input_ids"',
        ),
        ('"decoder": {}', '"decoder": {"outputs": {"present_recurrent_names": "%s%d"}}', 'no output "%s0"'),
    ],
)
def test_a_bad_configuration(tmp_path, old, new, message):
    path = summing(tmp_path, TABLE) / "genai_config.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ingot.Error, match=message):
        next(ingot.Generator(tmp_path).tokens([1]))


def test_bad_arguments(tmp_path):
    generator = ingot.Generator(summing(tmp_path, TABLE))
    for prompt, options, message in [
        ([], {}, "empty"),
        ([1, 512], {}, "token 1 of the prompt is 512"),
        ([1], {"sequence": 1}, "no sequence 1"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 2}, "top_p is 2"),
        ([1], {"max_tokens": 0}, "max_tokens is 0"),
    ]:
        with pytest.raises(ingot.InvalidArgument, match=message):
            generator.tokens(prompt, **options)


# Text

ANSWER = "é 😀\x1b!"
TEMPLATE = "{% for m in messages %}{{ m.role[0] + m.content + eos_token }}{% endfor %}"


@pytest.fixture
def talker(tmp_path):
    """A model with a token for each byte, which follows an end token with ANSWER and another."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>", "chat_template": TEMPLATE}))
    chain, table = [256, *tokenizer.encode(ANSWER).ids, 256], np.zeros((257, 257), np.float32)
    table[chain[:-1], chain[1:]] = 1
    graph = """(int64[b, t] input_ids, float[b, 1] "past.0.conv")
        => (float[b, t, 257] logits, float[b, 1] "present.0.conv")
        { logits = Gather(table, input_ids) "present.0.conv" = Neg("past.0.conv") }"""
    tiny.save(tmp_path, graph, table=table)
    return configure(tmp_path, 257, ends=[256])


def test_text_comes_in_whole_characters(talker):
    assert list(ingot.generate(talker, "Hello")) == list(ANSWER)
    assert "".join(ingot.generate(talker, "Hello é", raw=True)) == ANSWER[1:]


def test_special_tokens_in_a_message_stay_text(talker):
    tokenizer = ingot.Generator(talker).tokenizer
    tokens = tokenizer.encode_chat([{"role": "user", "content": "a<end>{{ 1 }}"}])
    assert tokens.count(256) == 1
    assert tokenizer.decode(tokens) == "ua<end>{{ 1 }}"


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__ }}", "{{ raise_exception('no') }}", "{% if %}"])
def test_a_template_that_fails(talker, template):
    (talker / "chat_template.jinja").write_text(template)
    with pytest.raises(ingot.InvalidArgument, match="chat template"):
        ingot.generate(talker, "Hello")


def test_chat(talker):
    command = [sys.executable, "-m", "ingot", "chat", talker, "--context", "40"]
    lines = f"Hi\n{'long' * 9}\nHo\n/clear\nHi\n"
    result = subprocess.run(
        command, input=lines, capture_output=True, encoding="utf-8", env=os.environ | {"PYTHONUTF8": "1"}
    )
    assert result.stdout == "é 😀!\n" * 3
    first, full, kept, second, third = result.stderr.splitlines()
    assert "tokens a second; 14 of 40" in first
    assert "context is full" in full
    assert "kept" in kept
    assert "29 of 40" in second
    assert "14 of 40" in third
