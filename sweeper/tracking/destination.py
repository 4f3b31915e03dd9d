"""Where a sweep is tracked, and whether the text of its tasks may go there."""

import os
from dataclasses import dataclass

from trainables.passwords import hidden

DATABASES = ("sqlite", "postgresql", "mysql", "mssql")  # MLflow takes any other URI for a server


@dataclass(frozen=True)
class Destination:
    uri: str | None = None  # None is the database under --out
    takes_text: bool = True

    @classmethod
    def of(cls, tracking_uri: str | None, text: bool | None = None) -> "Destination":
        """MLFLOW_TRACKING_URI may have been set for other work, so text goes there on request."""
        if not tracking_uri and (inherited := os.environ.get("MLFLOW_TRACKING_URI")):
            return cls(inherited, takes_text=bool(text))
        return cls(tracking_uri or None)

    @property
    def is_server(self) -> bool:
        return self.uri is not None and not self.uri.startswith(DATABASES)

    def announcement(self) -> list[str]:
        """The lines that tell the user of a destination outside --out."""
        if self.uri is None:
            return []
        if self.takes_text:
            return [f"The runs, the tables and the report go to MLflow at {hidden(self.uri)}"]
        return [
            f"The runs go to MLflow at {hidden(self.uri)}, which MLFLOW_TRACKING_URI names.",
            "The report and the reasons of failures stay here, because they can quote your data. "
            "To send them too, give that address as --tracking-uri.",
        ]
