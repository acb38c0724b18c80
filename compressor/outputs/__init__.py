"""The output folder. Nothing else writes there, and only `OutputFolder` deletes or renames.

A folder says what it must hold: its declaration gives the settings, and its input log the inputs.
`completeness` compares that with what is stored.

Each output is made by a job, which goes through these states. Each step is one rename, so a kill
leaves one of them.

    claimed -> working -> complete (every part is published) -> merged

While an output is replaced it has two jobs. Readers wait for the one with the highest turn, and the
other's files are deleted once that is complete.

    job          an input, settings and a process count; its id is their hash
    claim        the file that says a job has begun on an output
    turn         a claim's rank; a job that replaces others takes one above theirs
    revision     tells two jobs apart when an edit escaped the input's quick hash
    share, part  one shard's range of the input, and the finished file that it writes
    fragment     a data file in the work folder, which is an unfinished shard's checkpoint
    elected      of processes that finish one shard, the first to rename its folder into place
"""
