"""What all destinations of tables share. Start at `destination`.

A batch is planned (`planning`), its writer is checked (`ownership`), and its rows are staged as a `segment`.
Before the checkpoint the staged rows pass the `checks`. After it, a connector publishes them with the shared
`statements`. All that can refuse rows comes before the checkpoint, because the offsets have moved by then.
"""
