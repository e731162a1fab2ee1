"""Finding the stage of the compiler after which a model's values are first wrong."""
