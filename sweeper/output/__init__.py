"""The output folder: collecting a plan's outcome, and writing it to files and to MLflow."""
