"""The ASGI app of `hubel label`. A client names an image only by its index in the dataset."""

import io
import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import Response

from hubel.deploy import middleware
from hubel.deploy.app import StandardJSONResponse
from hubel.deploy.pages import add_page
from hubel.deploy.schemas import MAX_PREVIEW_SIZE
from hubel.errors import HubelError
from hubel.labeling.edits import Edit
from hubel.labeling.grids import GridQuery
from hubel.labeling.session import LabelingSession

_REPORT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def create_labeling_app(session: LabelingSession, token: str | None = None) -> FastAPI:
    """Create the app for `session`, with the access rules of `hubel serve`."""
    routes = _Routes(session)
    app = FastAPI(openapi_url=None, default_response_class=StandardJSONResponse)
    app.get("/status")(routes.get_status)
    app.get(routes.report_path)(routes.get_report)
    router = APIRouter(dependencies=[Depends(routes.check_dataset_id)])
    router.get("/grid")(routes.get_grid)
    router.get("/images/{index}")(routes.get_image)
    router.post("/edit")(routes.apply_edit)
    router.post("/undo")(routes.undo_edit)
    router.post("/audit")(session.start_audit)
    router.post("/train")(session.start_training)
    router.post("/stop-training")(routes.stop_training)
    app.include_router(router)
    add_page(app, "labeling")
    app.add_exception_handler(HubelError, _report_error)
    app.add_exception_handler(OSError, _report_error)
    app.add_middleware(middleware.BodyLimitMiddleware)
    app.add_middleware(middleware.AccessMiddleware, token=token)
    return app


class _Routes:
    """The request handlers, which FastAPI runs in worker threads."""

    def __init__(self, session: LabelingSession) -> None:
        self.session = session
        # A link cannot send the token, so this path is public, and only `/status` reveals it.
        self.report_path = f"{middleware.STATIC_PATH}/report-{secrets.token_urlsafe(24)}"

    def check_dataset_id(self, dataset_id: Annotated[str, Header()] = "") -> None:
        """Reject a page from an earlier session on this port, whose indices mean other images."""
        if dataset_id != self.session.dataset_id:
            raise HTTPException(409, "The server now has other images. Reload this page.")

    def get_status(self) -> dict[str, Any]:
        return {**self.session.get_status(), "report_url": self.report_path.removeprefix("/")}

    def get_grid(self, query: Annotated[GridQuery, Query()]) -> dict[str, Any]:
        return {**self.session.get_grid(query)}

    def get_image(
        self, index: int, size: Annotated[int, Query(ge=1, le=MAX_PREVIEW_SIZE)]
    ) -> Response:
        buffer = io.BytesIO()
        self.session.read_image(index, size).save(buffer, "JPEG", quality=88)
        headers = {"Cache-Control": "no-store"}
        return Response(buffer.getvalue(), headers=headers, media_type="image/jpeg")

    def apply_edit(self, edit: Annotated[Edit, Body()]) -> dict[str, Any]:
        _, description, conflicts, class_name = self.session.apply_edit(edit)
        return {"description": description, "conflicts": conflicts, "class_name": class_name}

    def undo_edit(self, revision: Annotated[int, Body(embed=True)]) -> dict[str, str]:
        return {"description": self.session.undo_edit(revision)}

    def stop_training(self) -> None:
        if self.session.training_job:
            self.session.training_job.stop()

    def get_report(self) -> Response:
        job = self.session.training_job
        if not (job and job.status["state"] == "finished"):
            raise HTTPException(404, "No model has been trained in this session.")
        content = job.report_path.read_bytes()
        return Response(content, headers=_REPORT_HEADERS, media_type="text/html")


def _report_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HubelError):
        return StandardJSONResponse({"detail": str(error)}, 422)
    detail = f"A file cannot be accessed: {error}. If another program has it open, close it there."
    return StandardJSONResponse({"detail": detail}, 500)
