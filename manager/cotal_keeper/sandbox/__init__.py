"""Run programs in bubblewrap's sandboxes, so that they are supervised as any others are.

A program that bubblewrap starts itself is bubblewrap's grandchild. Its pid, its signals and its
exit status would all pass through two other processes, and a death by a signal would come out as an
exit code. And no probe or `exec` could be put beside it later.

So there are two steps. `holder` has bubblewrap build the sandbox that `layout` describes, around a
process that only waits. `entry` then starts a program in that process's namespaces, as our own
child, and as often as needed. When the holder is killed, the kernel kills all that has entered.

The layout is worked out anew for each sandbox, because files come and go between restarts. The
agent may have changed whatever it can write since the last one, so `paths` follows no link there.

`once` does both steps for a command that the manager runs without the keeper.
"""
