"""Run one shard of a launch. Its job has all that decides the output, so nothing is resolved."""

from collections.abc import Callable
from dataclasses import replace

from compressor.cluster.plan import Task
from compressor.corpus import inputs
from compressor.corpus.file_choice import Input
from compressor.errors import require
from compressor.jobs.command import Assignment, at_commit
from compressor.jobs.encode import Encode
from compressor.jobs.runner import Result, Shard
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stage import Stage
from compressor.outputs import declaration
from compressor.outputs.declaration import Declaration
from compressor.outputs.output_folder import OutputFolder
from compressor.records.source import ReadSettings
from compressor.settings import Options, settings_from

Keep = Callable[[Callable[[], Stage]], Stage]  # makes the stage once for all of a worker's shards


def run(task: Task, output_dir: str, flags: Options, keep: Keep) -> Result:
    """`flags` are those for reading, and those that decide only how fast the work goes."""
    folder, job = OutputFolder.open(output_dir), task.job
    home = folder.lineage()[-1]
    wanted = Declaration.of_job(job, home.path)
    declared = declaration.read(home, declaration.latest_number(home)) or wanted
    require(not wanted.changes_since(declared), f"{home.path} has been given other settings since")

    how = replace(settings_from(ReadSettings, flags), text_key=job.settings["text_key"])
    source = inputs.open_source(Input(task.input_file), how, folder.path)
    if job.hub is not None and job.hub[1] != source.commit:
        source = at_commit(source, job.hub[1])
    require(source.identity() == job.input, f"{source.label} has changed since the launch began")
    fields = {name: job.settings.get(name) for name in ("keep_scores", "drop_text")}
    stage = keep(lambda: Encode(job.stage, wanted.recipe(home.path), {**flags, **fields}, source))
    place = {"process_id": task.index, "num_processes": job.num_processes}
    shard = settings_from(ShardSettings, flags, place, {"input_file": "", "output_dir": output_dir})
    assignment = Assignment(source, folder.output(task.output), job, task.overwrite)
    return Shard(stage, folder, assignment, shard).run()
