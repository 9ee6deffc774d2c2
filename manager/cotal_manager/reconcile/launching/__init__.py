"""Why has this agent not launched? These are the reasons, in the order in which they are checked.

Each names the function that decides it, then the `state` and "note" that `cotal ps` shows. Where no
state is given it is `starting`. After a failure or refusal, `cotal inspect` adds the remedy.

Before a spec is written, `features/agents/preflight.py` fails a command whose launch is sure not to
work, and a job waits for a place in its queue (`features/jobs/`).

Two everyday cases need no launch. An agent that is `stopped` waits for `cotal start`. One that has
crashed keeps its lifecycle, and shows `backoff` until the keeper restarts it (`SeatSupervisor`).

The engine makes no attempt:
 1. The keeper is shutting down, or this host has no lease (`PlanExecutor.ready`), or the manager is
    stopping (`Gate.admit`). There is no note: see `cotal status --components`.
 2. A sweep has not reached the name, as `sweep_concurrency` others are busy (`Sweeper._sweep`).
    There is no note.
 3. A read or a launch has failed, and its retry is not due (`Engine._run_flight`):
    "retry-scheduled: ERROR".

The planner plans no launch (`Planner.plan`):
 4. A row is unreadable: `unknown`, "refused: the slot row is unreadable", or the spec row.
 5. The last lifecycle still has the name. It is being retired (`_plan_active`, `_plan_halfway`):
    `stopping`, and `inspect` shows the step. Or it is held (`_retire`): it stays `running`, with
    "refused-foreign: its slot is held". Or its host is silent (`_plan_foreign`): `unknown`, "no
    word from its host".
 6. The run is over (`run_goes_on`): `exited` or `failed`. Or its last lifecycle was short-lived and
    ended with its keeper or host (`next_launch`): `backoff`.
 7. It is another host's turn (`HostsView.driver`). The note is that host's.
 8. No keeper answers: `inspect` says so. If one had been adopted, the attempt also fails, as in 3.

The scheduler puts the launch off or refuses it (`LaunchScheduler.verdict`):
 9. What it comes `after` is not ready (`Readiness.delay_s`): "waiting for NAME".
10. Its fleet file is staggered (`Stagger.delay_s`): "waiting for its staggered turn".
11. With several hosts (`_place`), the store has lost data and some host is unheard
    (`Placer.paused`): "refused: ...; waiting for HOST to say what runs there". Or an old copy
    lives: "waiting for HOST, which has a copy".
12. No host fits, by `on`, labels, memory or a cordon (`Placer.objection`) or, with several, by the
    rest of `Placer.offer` and `placement.choose`: "refused: it fits on no host (HOST: WHY)". A job,
    or an agent that only a passing fault keeps out, shows "waiting, as it fits on no host (...)".
13. The disk is full (`_wait_for_disk`): "waiting, as it fits on no host (HOST: WHY)".
14. It is a job, and the host is at `max_agents` (`_wait_for_room`): the same, with "it is full".

The engine does not run the launch:
15. The retry budget is spent (`Attempts._barred`): "retry-exhausted: ERROR".

The launch fails:
16. The chosen host has just filled up (`LaunchScheduler.granted`), or does not take the launch
    (`Placer.hand_over`). The attempt fails, as in 3.
17. `Launcher.launch` finds the host full (`check_room`), the keeper too old (`check_keeper`), the
    revocation list full for a job (`_issue`), a connector, user or `envFile` missing
    (`Environment.agent`), or the keeper unable to start the program: `failed`, with the error as
    its note. A full disk or any other error only fails the attempt, as in 3.

`scheduler.py` has 9 to 14, with `readiness.py` and `stagger.py`. `environment.py` builds the
program and its variables, with `envfile.py` and `cotal_manager.connectors`.
"""
