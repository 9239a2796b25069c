"""Still images: procedural scenes, and image datasets supplied by the user."""

from infantsim.materials.pictures.scenes import IMAGE_SHAPE, scene

__all__ = ["IMAGE_SHAPE", "scene"]
