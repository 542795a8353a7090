"""The service and its jobs as `raymr status` prints them."""

from typing import Any

of_service: Any = str
of_job: Any = str
