"""A kit that proves the GPU path on a machine with no network. `docs/deployment.md` describes it.

`build` makes the kit's folder. There, `runner` starts each of `parts` in a process of its own.
"""
