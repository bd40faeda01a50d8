"""Axes, styles and legends that all plots share."""

from typing import Any

from ..._extras import import_optional

# Okabe and Ito's palette, which is distinguishable with colour-vision deficiency.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX"
# Text properties that disable mathtext and TeX, for labels that come from the user.
LITERAL_TEXT = {"parse_math": False, "usetex": False}
LEGEND_ABOVE_AXES: dict[str, Any] = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "frameon": False,
}
# The matplotlib group ID of the one line that represents a model in the legend.
MODEL_GID = "imbweight-model"


def get_or_create_axes(ax: Any, **figure_options: Any) -> Any:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot")
        _, ax = pyplot.subplots(layout="constrained", **figure_options)
    return ax


def get_model_lines(ax: Any) -> list[Any]:
    """Return one line for each model drawn on `ax`."""
    return [line for line in ax.lines if line.get_gid() == MODEL_GID]


def get_next_style(ax: Any) -> tuple[str, str]:
    """Return the colour and the marker of the next model on `ax`."""
    index = len(get_model_lines(ax)) % len(COLOURS)
    return COLOURS[index], MARKERS[index]


def draw_legend(ax: Any, extra_handles: list[Any], **options: Any) -> None:
    """List the models, then the other labelled artists, then `extra_handles`."""
    # Automatic handle discovery would omit the labels that start with "_".
    model_lines = get_model_lines(ax)
    labelled_artists, _ = ax.get_legend_handles_labels()
    other_artists = [artist for artist in labelled_artists if artist not in model_lines]
    handles = model_lines + other_artists + extra_handles
    legend = ax.legend(handles, [handle.get_label() for handle in handles], **options)
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)
