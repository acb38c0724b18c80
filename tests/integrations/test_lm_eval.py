"""lm-eval's own program on our models, against sums that are worked out here."""

import json
import math
import sys

import pytest
import torch
from lm_eval.api.instance import Instance
from transformers import LlamaConfig, LlamaForCausalLM

from compressor import Tokenizer
from tests.helpers import TEXTS, read_jsonl, write_jsonl

pytestmark = pytest.mark.slow
QUESTION, CHOICES = "This is one of", ["the", "them", "zebras"]
DOCUMENTS = [
    {"text": text, "question": QUESTION, "choices": CHOICES, "prompt": prompt}
    for text, prompt in ((TEXTS[0][:300], "x = 1\nimport nu"), ("<eos> 面积\n", "a:\n  "))
]
TASKS = {
    "rolling": {
        "output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text",
        "metric_list": [{"metric": "bits_per_byte"}],
    },
    "choice": {
        "output_type": "multiple_choice", "doc_to_text": "question", "doc_to_target": 0,
        "doc_to_choice": "choices", "metric_list": [{"metric": "acc"}],
    },
    "writing": {
        "output_type": "generate_until", "doc_to_text": "prompt", "doc_to_target": "text",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8},
        "metric_list": [{"metric": "exact_match"}],
    },
}  # fmt: skip


@pytest.mark.parametrize(
    ("recipe", "raw"), [("general-v2", False), ("general-v1", False), ("general-v1", True)]
)
def test_each_kind_of_task(recipe, raw, tmp_path, monkeypatch):
    from compressor.integrations import lm_eval

    tokenizer, folder = Tokenizer.load(recipe), tmp_path / "model"
    tokenizer.save(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=65_536, num_hidden_layers=1, **shape))
    model.save_pretrained(folder)
    data = {"data_files": {"test": str(write_jsonl(tmp_path / "test.jsonl", DOCUMENTS))}}
    for name, task in TASKS.items():
        about = {"task": name, "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(about | task))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(sys, "argv", [
        "lm_eval", "--model", "hf", "--model_args", f"pretrained={folder}" + ",raw=True" * raw,
        "--tasks", ",".join(str(tmp_path / f"{name}.yaml") for name in TASKS), "--device", "cpu",
        "--batch_size", "2", "--log_samples", "--output_path", str(tmp_path / "found"),
    ])  # fmt: skip
    lm_eval.main()

    def ids_of(text):
        return tokenizer.encode_prompt(text, raw).tolist()

    def nats(ids, given):
        chances = model(torch.tensor([ids])).logits[0].log_softmax(1)
        return -sum(chances[i - 1, ids[i]].item() for i in range(given, len(ids)))

    def samples(task):
        return read_jsonl(next(tmp_path.glob(f"found/*/samples_{task}*")))

    results = json.loads(next(tmp_path.glob("found/*/results*")).read_text())["results"]
    texts = [document["text"] for document in DOCUMENTS]
    bits = sum(nats(ids_of(text), len(ids_of(""))) for text in texts) / math.log(2)
    expected = bits / len("".join(texts).encode())
    assert results["rolling"]["bits_per_byte,none"] == pytest.approx(expected, rel=1e-5)

    wholes = [ids_of(f"{QUESTION} {choice}") for choice in CHOICES]
    assert raw or len(wholes[0]) <= len(ids_of(QUESTION))  # the case that lm-eval cannot score
    given = len(ids_of(QUESTION))
    while any(whole[:given] != ids_of(QUESTION)[:given] for whole in wholes):
        given -= 1
    scores = [-float(score) for score, _ in samples("choice")[0]["filtered_resps"]]
    assert scores == pytest.approx([nats(whole, given) for whole in wholes], rel=1e-4)

    for sample in samples("writing"):
        text, options = sample["doc"]["prompt"], {"max_new_tokens": 8}
        ids = ids_of(text)
        if recipe == "general-v1" and not raw:
            prompt = tokenizer.encode_prompt(text, heal=True)
            assert prompt.tail
            ids = prompt.ids.tolist()
            options["prefix_allowed_tokens_fn"] = lambda _, ids, p=prompt: p.allowed(ids)
        written = tokenizer.decode(model.generate(torch.tensor([ids]), **options)[0])
        assert sample["filtered_resps"] == [written.removeprefix(text).partition("\n")[0]]


@pytest.fixture
def judge(tmp_path):
    """Also gives the rows of ids that reach the model."""
    from compressor.integrations.lm_eval import EntropyWindowLM

    def make(recipe, template=None, **options):
        Tokenizer.load(recipe).save(tmp_path)
        if template:
            (tmp_path / "chat_template.jinja").write_text(template)
        shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=65_536, num_hidden_layers=1, **shape)
        LlamaForCausalLM(config).save_pretrained(tmp_path)
        judged, seen = EntropyWindowLM(str(tmp_path), device="cpu", **options), []
        judged.model.register_forward_pre_hook(lambda _, given: seen.extend(given[0].tolist()))
        return judged, seen

    return make


def test_a_long_raw_text_keeps_its_bos(judge):
    judged, seen = judge("general-v1", raw=True, max_length=8)
    (found,) = judged.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, ("a" * 15,), 0)])
    assert seen == [[1, 12, *[64 + 97] * 6], [64 + 97] * 8]
    assert found == pytest.approx(-15 * math.log(65_536), rel=0.03)


@pytest.mark.parametrize("recipe", ["general-v1", "general-v2"])
def test_a_template_of_the_users_gives_the_ids_that_it_was_tuned_on(recipe, judge):
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    judged, seen = judge(recipe, template)
    chat = [{"role": "user", "content": "Hi"}]
    judged.loglikelihood(
        [Instance("loglikelihood", {}, (judged.apply_chat_template(chat), "a"), 0)]
    )
    assert seen == [judged.tokenizer.apply_chat_template(chat)["input_ids"]]
    assert (seen[0][0], seen[0][-1]) == (16, 17)
