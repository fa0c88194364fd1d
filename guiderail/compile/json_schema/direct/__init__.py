"""Kernels that go from a schema's bytes directly to nodes, for the plain subschemas that most are made of.

    tape       the JSON text                -> a list of its values
    keywords   an object                    -> its keywords, and what it refers to
    forms      those keywords               -> whether the kernels can write them
    values     a subschema                  -> nodes, and tasks for its children
    writing    the loop over those tasks

They give the same language as the algebra. They never refuse anything: a subschema that is unusual or
malformed becomes a *hole*, which the algebra fills or reports. emit/direct.py is their Python side.
"""
