"""What an edit of a pipeline means for the values that it hides, the records that it holds and its replicas.

`plan`, the operator and the engine all compare two `Outline`s by these modules, so they cannot disagree.
"""
