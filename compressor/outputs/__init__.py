"""The output folder: its names, manifests, checkpoints and recipe. Nothing else writes there, and
only `OutputFolder` deletes or renames.

A job goes through these states. Each step is one rename, so a kill leaves one of them.

    claimed -> working -> complete (every part is published) -> merged

With `--overwrite`, an output has two jobs for a while. Readers get the complete one with the
highest turn, and find its codebook by the fingerprint in its manifest.

    job          an input, settings and a process count; its id is their hash
    claim        the file that says a job has begun on an output
    turn         a claim's rank; `--overwrite` takes one above all others
    revision     tells two jobs apart when an edit escaped the input's quick hash
    share, part  one shard's range of the input, and the finished file that it writes
    fragment     a data file in the work folder, which is an unfinished shard's checkpoint
    elected      of processes that finish one shard, the first to rename its folder into place
    stray        an entry of a parts folder that belongs to no claim
    spare        a codebook under another name, for outputs that are not the current ones
    mirrored     of a subfolder: it stands for one of the input's
"""
