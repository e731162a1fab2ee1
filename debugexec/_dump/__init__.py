"""The dump on disk: its versioned writer and reader."""
