"""A flag that has no effect where it is given is an error."""

import shlex

import pytest

from compressor import bundled
from tests.helpers import stored_texts

IDLE = """
export IO --format bin | --mode bit_flip
export IO --format bin --no_shuffle | --seed 3
launch IO --dry_run | --partition gpu
launch IO --dry_run | --ray_address auto
launch IO --dry_run --executor slurm | --jobs_per_gpu 3
launch IO --dry_run --stage split | --drop_text
launch IO --dry_run --stage compress | --score entropy
launch IO --dry_run | --segment_size 4
run IO | --segment_size 4
run IO | --scorer model
run IO | --precision fp32
run IO --segmentation lines | --global_threshold 3
split IO --segmentation none | --score entropy
run IO | --split train
run IO | --dataset_config en
run IO | --revision main
run IO | --include *.jsonl
merge --output_dir . | --overwrite
prior --input_file IN --output_file OUT | --score entropy
calibrate --input_file IN --bytes_per_symbol 4 | --base_global_quantile 0.5
inspect | --groups 3
inspect --json | --documents 5
evaluate --input_file IN --bpe none | --bpe_size 999
fit IO | --weight 2
"""


@pytest.mark.parametrize("line", IDLE.strip().splitlines())
def test_refused_by_name_before_any_work(line, ew, corpus, out):
    line = line.replace("IO", "--input_file IN --output_dir OUT")
    command, flag = line.replace("IN", str(corpus)).replace("OUT", str(out)).split(" | ")
    message = ew.refuses(*shlex.split(command), *flag.split())
    assert flag.split()[0] in message and "Invalid value" not in message and not out.exists()
    assert any(words in message for words in ("has no effect", " is for ", "choose the files"))


@pytest.mark.parametrize("model", ["fast-v2", "code-v1"])
def test_the_flags_of_launch_scripts_are_accepted(model, ew, corpus, out, tmp_path):
    folder = bundled.MODELS[model]
    both = ["--entropy_model_path", folder, "--compression_model_path", folder, "--num_workers", 1]
    both += ["--data_batch_size", 256, "--process_id", 0, "--num_processes", 1]
    ew(
        "split", "--input_file", corpus, "--output_dir", tmp_path / "splits", *both,
        "--max_entropy_batch_size", 64, "--chunk_size", 128, "--apply_line_split",
        "--base_global_quantile", 0.8, "--base_monotonic_quantile", 0.8,
    )  # fmt: skip
    ew(
        "compress", "--input_file", tmp_path / "splits", "--output_dir", out, *both,
        "--max_compression_batch_size", 64, "--output_window_size", 16, "--iterative_compress",
        "--force_padding_to_threshold", "--firstbyte_prob_path", folder / "prior.json",
    )  # fmt: skip
    assert len(stored_texts(out)) == 40
