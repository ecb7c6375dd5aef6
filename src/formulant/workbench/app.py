"""The web application: its routes, and how a request reaches its handler."""

from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from formulant.errors import InputError
from formulant.workbench.routes.actions import ActionRoutes
from formulant.workbench.routes.data import DataRoutes
from formulant.workbench.routes.files import FileRoutes
from formulant.workbench.routes.home import HomeRoutes
from formulant.workbench.routes.runs import RunRoutes
from formulant.workbench.routes.tables import TableRoutes
from formulant.workbench.site import Site


def build_app(site: Site) -> Starlette:
    home, files, tables = HomeRoutes(site), FileRoutes(site), TableRoutes(site)
    data, runs, actions = DataRoutes(site), RunRoutes(site), ActionRoutes(site)
    handlers: dict[str, Callable[..., Response]] = {
        "GET /": home.show_home,
        "GET /assets/{name}": home.serve_asset,
        "GET /run-remarks": home.get_run_remarks,
        "GET /comparison": home.compare_runs,
        "POST /rename/{name}": files.rename_item,
        "POST /delete/{name}": files.delete_item,
        "POST /restore/{key}": files.restore_item,
        "POST /empty-trash": files.empty_trash,
        "GET /readiness": tables.get_readiness,
        "GET /tables/{name}": tables.show_table,
        "POST /tables/{name}/draft": tables.save_draft,
        "POST /tables/{name}/check": tables.validate_form,
        "POST /tables/{name}/run": tables.start_run,
        "POST /tables/{name}/rows": data.get_rows,
        "POST /tables/{name}/scatter": data.get_scatter_plot,
        "POST /tables/{name}/exclude": data.exclude_rows,
        "GET /runs/{name}": runs.show_run,
        "GET /runs/{name}/state": runs.get_state,
        "POST /runs/{name}/stop": runs.stop_run,
        "POST /runs/{name}/resume": runs.resume_run,
        "POST /runs/{name}/pick": runs.pick_model,
        "GET /runs/{name}/actions/{action_name}": actions.show_form,
        "POST /runs/{name}/actions/{action_name}": actions.execute_action,
        "GET /sheets/{name}": actions.list_sheets,
        "POST /outputs/{key}/rows": actions.get_rows,
        "POST /outputs/{key}/file": actions.download_file,
    }
    routes = [Route(f"{site.prefix}/tables/{{name}}", files.upload_table, methods=["PUT"])]
    for key, handler in handlers.items():
        method, path = key.split()
        routes.append(Route(site.prefix + path, _make_endpoint(handler), methods=[method]))

    def render_error(request: Request, error: Exception) -> Response:
        message = site.spell(str(error))
        if "text/html" in request.headers.get("accept", ""):
            return site.render_page("error.html", 400, message=message)
        return PlainTextResponse(message, 400)

    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys((InputError, OSError), render_error)
    )


def _make_endpoint(handler: Callable[..., Response]) -> Callable[[Request], Awaitable[Response]]:
    async def handle_request(request: Request) -> Response:
        text = (await request.body() or request.scope["query_string"]).decode(errors="replace")
        return await run_in_threadpool(handler, parse_qs(text), **request.path_params)

    return handle_request
