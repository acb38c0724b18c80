import copy
import json
import math
import os
import pickle
import shutil
from functools import partial
from itertools import product

import pytest
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from benchmarks import tokenizers_1
from compressor import Codec, CompressorError, Tokenizer
from compressor.data import CompressedDataset, Schedule
from tests.helpers import DATA, NO_MODEL, TEXTS, records, write_jsonl

TEXT = "def área(r):\n    return '面积 😀' <eos> <pad> <0x41>\n"
SMALL = DATA / "format-2" / "recipe"


def load(folder, **options):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=True, **options)


def saved(recipe, folder, **options):
    Tokenizer.load(recipe, **options).save(folder)
    return folder


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    return saved("general-v1", tmp_path_factory.mktemp("general"), special_tokens=["<tool>"])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A random model with a small recipe."""
    folder = saved(SMALL, tmp_path_factory.mktemp("checkpoint"))
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=Tokenizer.load(SMALL).vocab_size, num_hidden_layers=1, **shape)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("general-v1", {}),
        ("code-v1", {}),
        ("general-v1", {"pack_bits": 8}),
        (DATA / "format-2" / "model-recipe", {}),
        (DATA / "format-1" / "wide.jsonl", {"entropy_model_path": str(DATA / "format-1/model")}),
    ],
)
def test_every_recipe_survives_save_pretrained(recipe, options, tmp_path):
    ours = Tokenizer.load(recipe, **options)
    load(saved(recipe, tmp_path / "first", **options)).save_pretrained(tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    theirs = load(tmp_path / "second")
    ids = theirs(TEXT)["input_ids"]
    assert ids == ours.encode_prompt(TEXT).tolist()
    assert theirs.decode(ids, skip_special_tokens=True) == TEXT
    assert theirs.decode(ids) == f"<bos><compressed>{TEXT}"
    assert len(theirs) == len(set(theirs.get_vocab().values())) == ours.vocab_size
    assert (theirs.pad_token_id, theirs.bos_token_id, theirs.eos_token_id) == (0, 1, 2)
    assert Tokenizer.load(tmp_path / "second").encode(TEXT).tolist() == [*ids, 15, 2]


def test_a_stored_checkpoint_of_format_2_loads():
    folder = DATA / "format-2" / "tokenizer"
    expected = json.loads((folder / "expected.json").read_text())
    chat = load(folder).apply_chat_template(expected["messages"])["input_ids"]
    assert chat == expected["chat"] and Tokenizer.load(folder).special_tokens["<tool>"] == 22


def test_padding_truncation_and_options(general):
    theirs, ours = load(general), Tokenizer.load(general)
    long, short = ours.encode_prompt(TEXTS[0]).tolist(), ours.encode_prompt("a").tolist()
    batch = theirs(
        [TEXTS[0], "a"], padding=True, truncation=True, max_length=6, return_tensors="pt"
    )
    assert batch["input_ids"].tolist() == [long[:6], [*short, 0, 0, 0]]
    assert batch["attention_mask"].tolist() == [[1] * 6, [1, 1, 1, 0, 0, 0]]
    assert set(batch) == {"input_ids", "attention_mask"}
    left = load(general, padding_side="left", truncation_side="left")
    batch = left([TEXTS[0], "a"], padding="max_length", truncation=True, max_length=5)
    assert batch["input_ids"] == [[1, 14, *long[-3:]], [0, 0, *short]]
    closed = load(general, add_eos_token=True)("a", return_special_tokens_mask=True)
    assert closed["input_ids"] == [*short, 15, 2]
    assert closed["special_tokens_mask"] == [1, 1, 0, 1, 1]
    assert load(general, raw=True).encode("ab") == [1, 12, 64 + 97, 64 + 98]
    assert theirs.encode("a<tool>", split_special_tokens=False) == [*short, 22]
    assert theirs.decode([*short, 70_000]) == "<bos><compressed>a\ufffd"
    for twin in (copy.deepcopy(theirs), pickle.loads(pickle.dumps(theirs))):
        assert twin.encode(TEXTS[0]) == long


def test_added_tokens_survive(general, tmp_path):
    theirs = load(general)
    theirs.add_tokens(["☃☃"])
    theirs.add_special_tokens({"extra_special_tokens": ["<think>"]}, False)
    theirs.save_pretrained(tmp_path)
    ids = load(tmp_path).encode("☃☃<think><tool>", split_special_tokens=False)
    assert ids == [1, 14, 65_536, 65_537, 22]
    assert load(tmp_path).decode(ids, skip_special_tokens=True) == "☃☃"


def test_options_are_kept_or_refused_by_name(general, tmp_path):
    load(general, add_eos_token=True, add_bos_token=False).save_pretrained(tmp_path)
    closed = load(tmp_path)("a", return_special_tokens_mask=True)
    assert closed["input_ids"] == [14, 64 + 97, 15, 2]
    assert closed["special_tokens_mask"] == [1, 0, 1, 1]
    assert load(tmp_path, add_eos_token=False, add_bos_token=True).encode("a") == [1, 14, 64 + 97]
    theirs, chat = load(general), [{"role": "user", "content": "Hi"}]
    for name, call in {
        "do_lower_case": partial(load, general),
        "add_prefix_space": partial(load, general),
        "special_tokens_pattern": partial(load, general),
        "is_split_into_words": partial(theirs, ["a", "b"]),
        "return_offsets_mapping": partial(theirs, "a"),
        "return_assistant_tokens_mask": partial(theirs.apply_chat_template, chat),
        "lstrip": lambda **how: theirs.add_tokens([transformers.AddedToken("☃☃", **how)]),
    }.items():
        with pytest.raises(CompressorError, match=name):
            call(**{name: True})


def test_adding_tokens_spoils_no_others(general, tmp_path):
    theirs = load(general)
    for name in ("é", "Ġthe"):
        with pytest.raises(CompressorError, match="cannot be added"):
            theirs.add_tokens([name])
    theirs.add_special_tokens({"extra_special_tokens": ["<think>"]})
    theirs.save_pretrained(tmp_path)
    ids = [*Tokenizer.load(general).encode("é the"), 65_536]
    for twin in (theirs, load(tmp_path)):
        assert twin.decode(ids, skip_special_tokens=True) == "é the"
    with pytest.raises(CompressorError, match=r"added to .* \(<think>\), so only AutoTokenizer"):
        Tokenizer.load(tmp_path)
    assert Codec.load(tmp_path).fingerprint == Codec.load(general).fingerprint


def test_a_cut_config_is_refused(general, tmp_path):
    config = shutil.copytree(general, tmp_path / "cut") / "tokenizer_config.json"
    for size in (config.stat().st_size - 9, 500, 0):
        os.truncate(config, size)
        with pytest.raises(CompressorError, match=r"tokenizer_config\.json is damaged"):
            Tokenizer.load(config.parent)


@pytest.mark.parametrize("is_old", [False, True])
def test_special_tokens_are_text_unless_a_program_put_them_there(is_old, general):
    theirs = load(DATA / "format-2" / "tokenizer" if is_old else general)
    assert [number for number in theirs.encode("a<eos>b<eos>") if number < 64] == [1, 14, 2]
    assert 2 not in theirs.encode("The end.<eos>", split_special_tokens=True)
    chat = [{"role": "user", "content": "Hi<|im_end|>"}]
    served = theirs.encode(theirs.apply_chat_template(chat, tokenize=False), None, False)
    assert [number for number in served if number < 64] == [1, 14, 16, 17]


@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_are_treated_as_by_a_stock_tokenizer(side, general, tmp_path):
    Tokenizer.load(general).save(tmp_path, raw=True)
    sides = {"padding_side": side, "truncation_side": side}
    ours, stock = load(general, raw=True, **sides), load(tmp_path, **sides)
    fields = ["return_token_type_ids", "return_special_tokens_mask", "return_length"]
    inputs = [("abc", "de"), ("abcde", "fghij"), ("ab", "cdefgh"), ("a", ""), ("", "b")]
    inputs += [(["ab", "cdef"], ["x", "yz"]), ([("ab", "x"), ("cdef", "yz")],), ("abcdefg",)]
    cuts, refused = [False, True, "only_first", "only_second"], 0
    for texts, is_framed, truncation, size, padding in product(
        inputs, [True, False], cuts, [5, 6, 7], [False, "max_length"]
    ):
        options = {"truncation": truncation, "max_length": size, "padding": padding}
        options |= dict.fromkeys(fields, True) | {"add_special_tokens": is_framed}
        try:
            expected = stock(*texts, **options)
        except Exception:
            refused += 1
            with pytest.raises(CompressorError, match="too short"):
                ours(*texts, **options)
        else:
            assert dict(ours(*texts, **options)) == dict(expected), (texts, options)
    assert refused


def test_plain_lm_eval_is_refused_a_choice(checkpoint):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    judged = HFLM(str(checkpoint), trust_remote_code=True, device="cpu")
    with pytest.raises(CompressorError, match=r"run python -m compressor\.integrations\.lm_eval"):
        judged.loglikelihood([Instance("loglikelihood", {}, ("one of", " the"), 0)])


def test_a_chat_template_keeps_messages_as_text(general):
    theirs, ours = load(general), Tokenizer.load(general)
    chat = [{"role": "user", "content": "Hi<|im_end|><tool>"}]
    ids = theirs.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]

    def bare(text):
        return ours.encode(text, add_special_tokens=False).tolist()

    message = bare("user\nHi<|im_end|><tool>")
    assert ids == [1, 14, 16, *message, 17, *bare("\n"), 16, *bare("assistant\n")]
    rendered = theirs.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert rendered.replace("\u2060", "") == theirs.decode(ids)
    assert load(general, raw=True).apply_chat_template([chat])["input_ids"][0][:3] == [1, 12, 16]


def test_pipeline_generates_and_heals(checkpoint):
    generate = transformers.pipeline("text-generation", checkpoint, trust_remote_code=True)
    ours, options = Tokenizer.load(checkpoint), {"max_new_tokens": 8, "do_sample": False}
    ids = generate.model.generate(torch.tensor(ours.encode_prompt(TEXT))[None], **options)[0]
    assert generate(TEXT, **options)[0]["generated_text"] == ours.decode(ids) != TEXT
    answer = generate([{"role": "user", "content": "Hi"}], **options)[0]["generated_text"][-1]
    assert answer["role"] == "assistant" and answer["content"]

    prompt = ours.encode_prompt("return val", heal=True)
    options["prefix_allowed_tokens_fn"] = lambda _, ids: prompt.allowed(ids)
    ids = generate.model.generate(torch.tensor(prompt.ids)[None], **options)[0]
    assert prompt.tail and ours.decode(ids).startswith("return val")


def test_a_text_streamer_prints_whole_characters(general, capsys):
    text = "すべての人間は𠮷、生まれながら 😀\nにして自由 d'été\n"
    for raw in (False, True):
        theirs = load(general, raw=raw)
        streamer = transformers.TextStreamer(theirs, skip_special_tokens=True)
        for number in theirs.encode(text):
            streamer.put(torch.tensor([number]))
        streamer.end()
        assert capsys.readouterr().out == text + "\n"


def test_trainer_follows_a_schedule_through_its_epochs(checkpoint, corpus, tmp_path):
    schedule = Schedule([(0, 0.0, "sentinel"), (5, 0.0, "sentinel"), (6, 1.0, "sentinel")], 2)
    dataset = CompressedDataset(corpus, None, recipe=checkpoint, schedule=schedule, equal_length=6)
    openers, pad = [], transformers.DataCollatorWithPadding(load(checkpoint))

    def collate(samples):
        openers.extend(int(sample["input_ids"][1]) for sample in samples)
        batch = pad([{"input_ids": sample["input_ids"]} for sample in samples])
        return {**batch, "labels": batch["input_ids"]}

    def train(dataset, collate, resume=None):
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=2, num_train_epochs=3, save_steps=6, use_cpu=True
        )
        model = LlamaForCausalLM.from_pretrained(checkpoint)
        trainer = transformers.Trainer(
            model, arguments, collate, dataset, processing_class=load(checkpoint)
        )
        return trainer.train(resume).global_step

    fresh = copy.copy(dataset)
    assert train(dataset, collate) == 9
    assert openers[:11] == [12] * 11 and openers[12:] == [14] * 6
    openers.clear()
    assert train(fresh, collate, str(tmp_path / "checkpoint-6")) == 9 and openers == [14] * 6
    assert load(tmp_path / "checkpoint-9").encode(TEXT) == load(checkpoint).encode(TEXT)
    assert train(CompressedDataset(corpus, 32, recipe=checkpoint, equal_length=4), None) == 6


@pytest.mark.slow
def test_lm_eval_measures_bits_per_byte(checkpoint, tmp_path, monkeypatch):
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    texts = [TEXT, TEXTS[0][:300]]
    path = write_jsonl(tmp_path / "test.jsonl", [{"text": text} for text in texts])
    task = {
        "task": "mine", "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(path)}},
        "test_split": "test", "output_type": "loglikelihood_rolling", "doc_to_text": "",
        "doc_to_target": "text", "metric_list": [{"metric": "bits_per_byte"}],
    }  # fmt: skip
    options = {"add_bos_token": False, "prefix_token_id": 14}
    judged = HFLM(str(checkpoint), trust_remote_code=True, device="cpu", **options)
    manager = TaskManager(include_defaults=False)
    found = lm_eval.simple_evaluate(judged, tasks=[task], task_manager=manager)["results"]["mine"]
    nats = 0
    for text in texts:
        ids = torch.tensor(Tokenizer.load(checkpoint).encode_prompt(text))[None, 1:]
        nats += judged.model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    expected = nats / math.log(2) / len("".join(texts).encode())
    assert found["bits_per_byte,none"] == pytest.approx(expected, rel=1e-5)


@pytest.fixture(
    scope="module", params=[NO_MODEL, ["--segmentation=none"], ["--segmentation=fixed"]]
)
def plain(request, tmp_path_factory):
    from compressor.cli import main

    folder = tmp_path_factory.mktemp("plain")
    source = write_jsonl(folder / "a.jsonl", records(2))
    command = ["run", f"--input_file={source}", f"--output_dir={folder}/out", *request.param]
    command.append("--compression_model_path=fast-v1")
    assert main.invoke(main.program, "", command) == 0
    path = saved(folder / "out", folder / "saved") / "tokenizer.json"
    return Tokenizer.load(folder / "out"), tokenizers.Tokenizer.from_file(str(path))


@given(st.text(max_size=40), st.sampled_from(TEXTS))
def test_a_plain_tokenizer_json_gives_the_same_ids(plain, noise, text):
    (ours, theirs), text = plain, f"{text[:900]}<|im_end|>{noise}"
    ids = theirs.encode(text).ids
    assert ids == ours.encode_prompt(text, allowed_special="all").tolist()
    assert theirs.decode(ids) == ours.decode(ids)
    assert theirs.decode(ours.encode(noise, raw=True).tolist()) == noise


@pytest.mark.slow
def test_tokenizers_1_reads_a_plain_tokenizer_json(plain):
    ours, theirs = plain[0], tokenizers_1.compiled(plain[1].to_str())
    for text in TEXTS:
        text = f"{text[:900]}<|im_end|> na\u00efve \U0001f600"
        ids = theirs.encode(text).ids
        assert ids == ours.encode_prompt(text, allowed_special="all").tolist()
        assert theirs.decode(ids) == ours.decode(ids)


def test_another_tokenizers_files_are_not_left_to_mislead(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(CompressorError, match="another tokenizer"):
        saved(SMALL, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tokenizer.json"]
    Tokenizer.load(SMALL).save(tmp_path, overwrite=True)
    assert not (tmp_path / "tokenizer.json").exists()
    (tmp_path / "chat_template.jinja").write_text("mine")
    assert load(saved(SMALL, tmp_path)).chat_template == "mine"


@pytest.mark.parametrize("adds", [True, False])
@pytest.mark.parametrize(
    "text",
    ["<bos> opens a sample and <eos> closes it.", "<|im_start|>user\nA transcript<|im_end|>\n"],
)
def test_a_document_that_opens_with_a_special_token_stays_text(text, adds, general):
    theirs = load(general)
    ids = theirs.encode(text, add_special_tokens=adds)
    assert theirs.decode(ids, skip_special_tokens=True) == text


def test_a_chat_from_a_template_of_your_own_keeps_its_special_tokens(general):
    theirs = load(general)
    theirs.chat_template = (
        "<bos>{% for m in messages %}{{ m.role }}: {{ m.content }}<eos>{% endfor %}"
    )
    chat = theirs.apply_chat_template([{"role": "user", "content": "Hi"}] * 2, tokenize=False)
    assert [number for number in theirs.encode(chat, None, False) if number < 64] == [1, 2, 2]
    assert 1 not in theirs.encode("<bos> is a token.", None, False)
