"""The `kgrrg` command: arguments in, one library call, result out."""

import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from kgrrg_sdk.errors import FindingsError, KgrrgError, SettingsError
from kgrrg_sdk.formats.registry import FormatName

if TYPE_CHECKING:
    from kgrrg_sdk import Reporter

app = typer.Typer(
    help="Draft chest X-ray reports offline. Drafts are for a radiologist to verify.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with local variables could show patient data.
    pretty_exceptions_enable=False,
)


class Format(StrEnum):
    text = "text"
    json = "json"


class Style(StrEnum):
    plain = "plain"
    free = "free"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    tensorrt = "tensorrt"
    openvino = "openvino"


class Preset(StrEnum):
    compact = "compact"
    paper = "paper"


class GraphMethod(StrEnum):
    rotate = "rotate"
    transe = "transe"
    transr = "transr"


class Optimiser(StrEnum):
    adamw = "adamw"
    adam = "adam"


class Thresholds(StrEnum):
    balanced = "balanced"
    sensitive = "sensitive"


class Split(StrEnum):
    test = "test"
    val = "val"
    all = "all"


Data = Annotated[
    Path, Argument(help="A CSV table of your studies, an annotation.json, or a public collection's folder.")
]
DataSets = Annotated[
    list[Path], Argument(help="One or more data sets: CSV tables of your studies, or public collections.")
]
Model = Annotated[Path | None, Option(help="A bundle's folder.", show_default="the packaged model")]
DraftingModel = Annotated[
    Path | None,
    Option(help="A bundle's folder, or `none` to load no weights.", show_default="the packaged model"),
]
ClassifierOption = Annotated[
    str | None,
    Option(
        metavar="MODULE:NAME",
        help="A function that gives each study's findings.",
        rich_help_panel="Your own findings",
    ),
]
FindingsBy = Annotated[
    str | None, Option(help="What reports call their maker.", rich_help_panel="Your own findings")
]
FirstModel = Annotated[
    Path | None,
    Option(help="The bundle to start from.", show_default="the one at --output, or else the packaged one"),
]
DeviceOption = Annotated[Device, Option(help="`auto` takes the best that works, and says why.")]
Beam = Annotated[
    int | None,
    Option(min=1, max=10, help="1 is greedy search.", show_default="1, or in the free style the model's"),
]
OperatingPoint = Annotated[
    Thresholds, Option(help="`sensitive` misses fewer findings, with more false alarms.")
]
Force = Annotated[bool, Option("--force", help="Draft even what does not look like a chest radiograph.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads.", show_default="one for each core")]
Host = Annotated[str, Option(help="The address to listen on. 0.0.0.0 lets other machines in.")]
TokenFile = Annotated[
    Path | None, Option(help="Holds the token that HTTP callers must give.", show_default="$KGRRG_TOKEN")
]
MaxUpload = Annotated[int, Option(min=1, help="A larger HTTP request gets 413.")]
Queue = Annotated[int, Option(min=1, help="HTTP requests in hand at once. One more gets 429.")]
Certificate = Annotated[
    Path | None, Option(help="Listen over TLS, with this PEM file.", rich_help_panel="TLS")
]
Key = Annotated[Path | None, Option(help="The certificate's private key.", rich_help_panel="TLS")]
Authority = Annotated[
    Path | None, Option(help="Peers must show a certificate signed by this one.", rich_help_panel="TLS")
]
StyleOption = Annotated[
    Style, Option(help="`plain` says only what was assessed. `free` is a radiologist's usual prose.")
]
Template = Annotated[
    Path | None, Option(help="A TOML file of headings and normal sentences.", rich_help_panel="Site")
]
Critical = Annotated[
    str | None,
    Option(
        metavar="NAME,…",
        help="The findings that are critical.",
        show_default="pneumothorax",
        rich_help_panel="Site",
    ),
]
Codes = Annotated[Path | None, Option(help="A TOML file of your codes for findings.", rich_help_panel="Site")]
ExpectHash = Annotated[
    str | None, Option(help="Refuse to start with any other bundle.", rich_help_panel="Site")
]
Identifiers = Annotated[
    bool,
    Option("--identifiers", help="Put the accession number and patient ID in JSON.", rich_help_panel="Site"),
]


def _read_config(context: typer.Context, file: Path | None) -> None:
    if file:
        from kgrrg_sdk.console.config_file import defaults_in

        with _wrong_call(SettingsError):
            context.default_map = defaults_in(Path(file), context.command.params)


Config = Annotated[
    Path | None,
    Option(help="A TOML file of these options. A flag outranks it.", callback=_read_config, is_eager=True),
]


def _route(help: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, help=help, rich_help_panel="Further deliveries", **more)


def _part(help: str) -> Any:
    return Option(help=help, rich_help_panel="Parts of the paper's recipe", show_default="the preset's")


def _show_version(wanted: bool) -> None:
    if wanted:
        from kgrrg_sdk import __version__

        typer.echo(f"kgrrg {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller, as with >&-
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may not fit the terminal's encoding
    for logger in map(logging.getLogger, ("kgrrg", "kgrrg_sdk")):
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)


@app.command()
def generate(
    context: typer.Context,
    paths: Annotated[list[str], Argument(help="DICOM, PNG, JPEG or TIFF files, folders, or a DICOMDIR.")],
    format: Annotated[
        FormatName, Option(help="`sr` is DICOM SR. JSON and FHIR are one line a study.")
    ] = "text",
    output: Annotated[
        Path | None, Option(help="Write one file a study here. A rerun skips what is done.")
    ] = None,
    model: DraftingModel = None,
    device: DeviceOption = Device.auto,
    beam: Beam = None,
    operating_point: OperatingPoint = Thresholds.balanced,
    same_study: Annotated[
        bool, Option("--same-study", help="Take all images as the views of one study.")
    ] = False,
    force: Force = False,
    threads: Threads = None,
    indication: Annotated[
        str | None, Option(help="Shown in each draft.", show_default="the header's")
    ] = None,
    technique: Annotated[str | None, Option(help="Likewise.", show_default="the header's views")] = None,
    style: StyleOption = Style.plain,
    template: Template = None,
    critical: Critical = None,
    codes: Codes = None,
    expect_hash: ExpectHash = None,
    identifiers: Identifiers = False,
    findings: Annotated[
        Path | None,
        Option(
            help="A JSON list of one study's findings, to write from.", rich_help_panel="Your own findings"
        ),
    ] = None,
    classifier: ClassifierOption = None,
    findings_by: FindingsBy = None,
    config: Config = None,
) -> None:
    """Draft a report for each study. Exits with 1 if any was refused or failed."""
    # Drafting gives NumPy's BLAS no work, and its threads would spin through start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with _plain_errors():
        reporter = _open_reporter(context)
        from kgrrg_sdk.console.generate import GenerateCommand, WrongCallError

        with _wrong_call(WrongCallError, FindingsError):
            command = GenerateCommand(
                format, output, beam, same_study, force, indication, technique, identifiers, findings
            )
            if not command.run(reporter, paths, sys.stdout, sys.stderr):
                raise typer.Exit(1)


@app.command()
def listen(
    context: typer.Context,
    port: Annotated[int, Option(min=0, max=65535, help="For DICOM, such as 11112.")],
    spool: Annotated[Path, Option(help="Where images and results are kept. A restart carries on from it.")],
    output: Annotated[
        Path | None,
        Option(help="Write each DICOM object here.", show_default="SPOOL/drafts, unless --send is given"),
    ] = None,
    send: Annotated[
        str | None, Option(metavar="AE@HOST:PORT", help="Send each DICOM object to this PACS.")
    ] = None,
    host: Host = "127.0.0.1",
    title: Annotated[str, Option(help="This node's AE title.")] = "KGRRG",
    allow: Annotated[
        list[str] | None, Option(metavar="AE", help="Take images only from this AE title. May be repeated.")
    ] = None,
    quiet_seconds: Annotated[float, Option(help="Draft a study this long after its last image.")] = 10,
    retention_days: Annotated[
        float, Option(help="Remove a finished study from the spool this long after its last image.")
    ] = 7,
    force: Force = False,
    tls_cert: Certificate = None,
    tls_key: Key = None,
    tls_ca: Authority = None,
    send_tls: Annotated[
        bool, Option("--send-tls", help="Call the PACS over TLS.", rich_help_panel="TLS")
    ] = False,
    http_port: Annotated[
        int | None, Option(min=0, max=65535, help="Also do what `serve` does, with the same model.")
    ] = None,
    token_file: TokenFile = None,
    max_upload_mb: MaxUpload = 200,
    queue: Queue = 16,
    model: DraftingModel = None,
    device: DeviceOption = Device.auto,
    operating_point: OperatingPoint = Thresholds.balanced,
    threads: Threads = None,
    objects: Annotated[str, Option(metavar="KIND,…", help="Of sr, key-image and measurements.")] = "sr",
    hl7: Annotated[str | None, _route("Send an ORU^R01 by MLLP.", metavar="HOST:PORT")] = None,
    hl7_names: Annotated[
        str | None, _route("MSH-3 to MSH-6, with commas between.", show_default="KGRRG")
    ] = None,
    hl7_tls: Annotated[bool, _route("Call it over TLS.", "--hl7-tls")] = False,
    fhir: Annotated[str | None, _route("Post a transaction to this FHIR R4 base.", metavar="URL")] = None,
    fhir_token_file: Annotated[
        Path | None, _route("Its bearer token.", show_default="$KGRRG_FHIR_TOKEN")
    ] = None,
    fhir_patient_system: Annotated[str | None, _route("Its system for patient IDs.", metavar="URI")] = None,
    fhir_accession_system: Annotated[str | None, _route("And for accession numbers.", metavar="URI")] = None,
    webhook: Annotated[str | None, _route("Post each study's JSON, refusals too.", metavar="URL")] = None,
    webhook_token_file: Annotated[
        Path | None, _route("Its bearer token.", show_default="$KGRRG_WEBHOOK_TOKEN")
    ] = None,
    webhook_secret_file: Annotated[
        Path | None, _route("Sign with this.", show_default="$KGRRG_WEBHOOK_SECRET")
    ] = None,
    style: StyleOption = Style.plain,
    template: Template = None,
    critical: Critical = None,
    codes: Codes = None,
    expect_hash: ExpectHash = None,
    identifiers: Identifiers = False,
    classifier: ClassifierOption = None,
    findings_by: FindingsBy = None,
    config: Config = None,
) -> None:
    """Run a DICOM node: take studies by C-STORE, and deliver each draft."""
    with _plain_errors(extra="server"):
        from kgrrg_sdk.formats import IdentifierSystems
        from kgrrg_sdk.services import Hl7Peer, NodeSettings, Peer, Tls, WebSettings
        from kgrrg_sdk.services.running import Site, find_endpoint, find_secret, find_token, run_services

        with _wrong_call(ValueError):
            tls = Tls(tls_cert, tls_key, tls_ca)
            settings = NodeSettings(
                spool=spool,
                port=port,
                host=host,
                title=title,
                allowed=allow or (),
                output=output,
                send=None if send is None else Peer.parse(send),
                quiet_seconds=quiet_seconds,
                retention_days=retention_days,
                tls=tls,
                send_tls=send_tls,
                force=force,
                objects=_listed(objects),
                hl7=None if hl7 is None else Hl7Peer.parse(hl7, hl7_names, hl7_tls),
                fhir=find_endpoint(fhir, fhir_token_file, "KGRRG_FHIR_TOKEN"),
                fhir_systems=IdentifierSystems(fhir_patient_system, fhir_accession_system),
                webhook=find_endpoint(webhook, webhook_token_file, "KGRRG_WEBHOOK_TOKEN"),
                webhook_secret=find_secret(webhook_secret_file, "KGRRG_WEBHOOK_SECRET"),
                identifiers=identifiers,
            )
            site = None
            if http_port is not None:
                web = WebSettings(
                    token=find_token(token_file),
                    max_upload_bytes=max_upload_mb * 10**6,
                    queue=queue,
                    identifiers=identifiers,
                )
                site = Site(host, http_port, web, tls)
        reporter = _open_reporter(context)
        run_services(reporter, settings, site)


@app.command()
def serve(
    context: typer.Context,
    port: Annotated[int, Option(min=0, max=65535, help="For HTTP.")] = 8000,
    host: Host = "127.0.0.1",
    token_file: TokenFile = None,
    max_upload_mb: MaxUpload = 200,
    queue: Queue = 16,
    tls_cert: Certificate = None,
    tls_key: Key = None,
    tls_ca: Authority = None,
    model: DraftingModel = None,
    device: DeviceOption = Device.auto,
    operating_point: OperatingPoint = Thresholds.balanced,
    threads: Threads = None,
    style: StyleOption = Style.plain,
    template: Template = None,
    critical: Critical = None,
    codes: Codes = None,
    expect_hash: ExpectHash = None,
    identifiers: Identifiers = False,
    classifier: ClassifierOption = None,
    findings_by: FindingsBy = None,
    config: Config = None,
) -> None:
    """Run the HTTP API and the review page."""
    with _plain_errors(extra="server"):
        from kgrrg_sdk.services import Tls, WebSettings
        from kgrrg_sdk.services.running import Site, find_token, run_services

        with _wrong_call(ValueError):
            settings = WebSettings(
                token=find_token(token_file),
                max_upload_bytes=max_upload_mb * 10**6,
                queue=queue,
                identifiers=identifiers,
            )
            site = Site(host, port, settings, Tls(tls_cert, tls_key, tls_ca))
        reporter = _open_reporter(context)
        run_services(reporter, None, site)


@app.command()
def spool(
    folder: Annotated[Path, Argument(help="What `listen` was given as --spool.")],
    format: Annotated[Format, Option(help="JSON is one line a study.")] = Format.text,
    retry: Annotated[
        list[int] | None, Option(metavar="DELIVERY", help="Make it due, even if it was delivered.")
    ] = None,
    drop: Annotated[list[int] | None, Option(metavar="DELIVERY", help="Give it up.")] = None,
) -> None:
    """List a spool's studies, with each refusal and delivery. Its node may be running."""
    with _plain_errors(extra="server"):
        import msgspec

        from kgrrg_sdk.services import drop_delivery, retry_delivery, spooled_studies

        for change, numbers, state in ((drop_delivery, drop, "dropped"), (retry_delivery, retry, "due")):
            for number in numbers or ():
                change(folder, number)
                typer.echo(f"delivery {number} is {state}")
        for study in () if retry or drop else spooled_studies(folder):
            lines = "\n".join(map(str, (study, *study.deliveries)))
            typer.echo(msgspec.json.encode(study) if format is Format.json else lines)


@app.command()
def train(
    data: DataSets,
    output: Annotated[Path, Option(help="The checkpoint's folder.")] = Path("checkpoint"),
    preset: Annotated[
        Preset, Option(help="`paper` is the paper's recipe, and wants a GPU.")
    ] = Preset.compact,
    start_from: Annotated[
        str | None,
        Option("--from", help="Fine-tune this checkpoint's folder, or `default`, the packaged one."),
    ] = None,
    keep_checks: Annotated[
        bool,
        Option(
            "--keep-checks", help="With --from, keep the networks that check a film and outline its organs."
        ),
    ] = False,
    prune: Annotated[
        float,
        Option(min=0, max=0.8, help="With --from, first drop this share of the hidden channels, for speed."),
    ] = 0,
    focus: Annotated[
        str | None, Option(help="With --from, train this one finding, while the others imitate that model.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="For the image encoder and the decoder alike.")] = None,
    decoder_epochs: Annotated[
        int | None, Option(min=1, help="For the decoder, if it needs another number.")
    ] = None,
    thorough: Annotated[bool, Option("--thorough", help="Cross-validate, and fine-tune longer.")] = False,
    own_words: Annotated[
        bool | None,
        Option(
            "--own-words/--plain-words",
            help="Learn the reports' own sentences, or agreed plain ones.",
            show_default="the preset's",
        ),
    ] = None,
    graph: Annotated[
        Path | None, Option(help="A table of triplets to use in place of the mined ones.")
    ] = None,
    name: Annotated[str | None, Option(help="The model's name, which each report shows.")] = None,
    licence: Annotated[str | None, Option(help="The data's terms, which each report shows.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31, help="Decides every random choice.")] = 0,
    batches_a_step: Annotated[
        int, Option(min=1, help="Averaged in each update; at least one for each GPU.")
    ] = 1,
    keep_work: Annotated[
        bool, Option("--keep-work", help="Keep OUTPUT.work, for later runs to reuse.")
    ] = False,
    backbone: Annotated[
        str | None, _part("A timm or transformers image encoder: a name or a folder.")
    ] = None,
    image_size: Annotated[int | None, _part("The side of the encoder's input, in pixels.")] = None,
    freeze_backbone: Annotated[bool | None, _part("Train only the heads of the image encoder.")] = None,
    distil: Annotated[Path | None, Option(help="Also learn from this bundle's probabilities.")] = None,
    encoder: Annotated[str | None, _part("A BERT knowledge encoder: a hub name or a folder.")] = None,
    retriever: Annotated[
        str | None, _part("A torchxrayvision DenseNet's name or folder, or `built-in`.")
    ] = None,
    entities: Annotated[str | None, _part("`stanza`, Stanza's folder, or `built-in`.")] = None,
    radgraph: Annotated[str | None, _part("RadGraph's folder, or `built-in`.")] = None,
    graph_method: Annotated[GraphMethod | None, _part("How the general graph is embedded.")] = None,
    end_to_end: Annotated[bool | None, _part("Train the image encoder with the decoder.")] = None,
    optimiser: Annotated[Optimiser | None, _part("The decoder's; `adam` has the paper's rates.")] = None,
    keep_best_bleu: Annotated[bool | None, _part("Keep the epoch with the best validation BLEU-4.")] = None,
    children: Annotated[
        list[Path] | None, Option(help="A folder of children's chest films, to learn to warn of.")
    ] = None,
    non_chests: Annotated[
        list[Path] | None, Option(help="A folder of other pictures, to learn to refuse.")
    ] = None,
    normals: Annotated[
        list[Path] | None, Option(help="A folder of frontal films that a radiologist called normal.")
    ] = None,
    sources: Annotated[Path | None, Option(help="A TOML file of each data set's credit and terms.")] = None,
) -> None:
    """Train a model. After an interruption, the same command resumes."""
    if start_from and (preset is not Preset.compact or backbone or image_size or retriever or graph_method):
        raise typer.BadParameter(
            "--from takes the preset, backbone, image size, retriever and graph method from its checkpoint"
        )
    for option, value in ("--keep-checks", keep_checks), ("--prune", prune), ("--focus", focus):
        if value and not start_from:
            raise typer.BadParameter(f"{option} needs --from")
    if prune and focus:
        raise typer.BadParameter("--prune and --focus each need a run of their own")
    with _plain_errors(extra="train"):
        from kgrrg.trainer import pipeline
        from kgrrg.trainer.checkpoint import DEFAULT_CHECKPOINT
        from kgrrg.trainer.config import PRESETS
        from kgrrg.trainer.data.formats import load_all
        from kgrrg.trainer.engine.hardware import accelerator, keep_freed_memory
        from kgrrg.trainer.options import Options
        from kgrrg.trainer.start import default_start, settings_of

        options = Options(
            seed=seed,
            epochs=epochs,
            decoder_epochs=decoder_epochs,
            thorough=thorough,
            batches_a_step=batches_a_step,
            own_words=own_words,
            backbone=backbone,
            image_size=image_size,
            freeze_backbone=freeze_backbone,
            distil=str(distil) if distil else None,
            encoder=encoder,
            retriever=retriever,
            entities=entities,
            radgraph=radgraph,
            graph_method=graph_method.value if graph_method else None,
            end_to_end=end_to_end,
            optimiser=optimiser.value if optimiser else None,
            keep_best_bleu=keep_best_bleu,
        )
        start = DEFAULT_CHECKPOINT if start_from == "default" else Path(start_from) if start_from else None
        config = options.applied_to(settings_of(start) if start else PRESETS[preset])
        keep_freed_memory()
        if not accelerator().is_main_process:
            logging.getLogger("kgrrg").setLevel(logging.ERROR)
        studies = load_all(data, children or (), non_chests or (), sources, normals or ()).under(licence)
        pipeline.train(
            studies,
            output,
            config,
            name,
            keep_work,
            start or default_start(studies, config),
            graph,
            keep_checks,
            prune,
            focus,
        )
        accelerator().print(output)
        accelerator().end_training()


@app.command()
def export(
    checkpoint: Annotated[
        Path | None, Argument(help="A checkpoint's folder.", show_default="the packaged one")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise for the CPU. This is the default.")] = False,
    fp16: Annotated[
        bool, Option("--fp16", help="For a GPU. Also builds engines, if TensorRT is installed.")
    ] = False,
    fp32: Annotated[bool, Option("--fp32", help="Keep full precision.")] = False,
    tensorrt: Annotated[
        bool, Option("--tensorrt", help="Fail unless TensorRT engines are built. Alone, it means --fp16.")
    ] = False,
    encoder: Annotated[
        Path | None,
        Option(help="A folder with the checkpoint's knowledge encoder, or optimum's export of it."),
    ] = None,
    no_encoder: Annotated[
        bool, Option("--no-encoder", help="Leave it out. Drafting does not need it.")
    ] = False,
    output: Annotated[
        Path | None, Option(help="The bundle's folder.", show_default="in your data folder")
    ] = None,
) -> None:
    """Turn a checkpoint into a bundle of ONNX graphs, each checked against PyTorch."""
    if int8 + fp16 + fp32 > 1:
        raise typer.BadParameter("give only one of --int8, --fp16 and --fp32")
    if int8 and tensorrt:
        raise typer.BadParameter("--tensorrt needs --fp16 or --fp32")
    if encoder and no_encoder:
        raise typer.BadParameter("give --encoder or --no-encoder, not both")
    if checkpoint and not output:
        raise typer.BadParameter("a checkpoint of your own needs --output")
    with _plain_errors(extra="export"):
        from kgrrg.export.engines import Engines
        from kgrrg_sdk.bundle.contents import exported_default
        from kgrrg_sdk.bundle.manifest import Precision

        precision: Precision = "fp32" if fp32 else "fp16" if fp16 or tensorrt else "int8"
        engines: Engines = "required" if tensorrt else "if_possible" if fp16 else "none"
        output = output or exported_default(precision)
        if precision == "fp16" and not checkpoint:
            from kgrrg.export.without_torch import export_packaged

            export_packaged(output, not no_encoder, encoder, engines)
        else:
            from kgrrg.export.bundle import export_bundle
            from kgrrg.trainer.checkpoint import DEFAULT_CHECKPOINT

            export_bundle(
                checkpoint or DEFAULT_CHECKPOINT, output, precision, not no_encoder, encoder, engines
            )
        typer.echo(output)


@app.command()
def evaluate(
    context: typer.Context,
    data: DataSets,
    model: Model = None,
    split: Annotated[
        Split | None,
        Option(
            help="Make every choice on val. The default is test, or all of a table that the packaged model never saw."
        ),
    ] = None,
    beam: Beam = None,
    operating_point: OperatingPoint = Thresholds.balanced,
    frontal_only: Annotated[bool, Option("--frontal-only", help="Leave the lateral views out.")] = False,
    meteor: Annotated[bool, Option(help="Score METEOR too, which needs Java.")] = True,
    format: Annotated[Format, Option(help="Tables, or JSON.")] = Format.text,
    output: Annotated[
        Path | None, Option(help="Also write the document evaluation.html, its JSON and discordant.csv here.")
    ] = None,
    threads: Threads = None,
    device: DeviceOption = Device.auto,
    least_side: Annotated[int, Option(help="Leave out films with fewer pixels a side.")] = 0,
    style: Annotated[
        Style, Option(help="The one to set beside the controls. Both are scored.")
    ] = Style.plain,
    criteria: Annotated[Path | None, Option(help="A TOML file of the figures that must be met.")] = None,
    drafts: Annotated[
        Path | None, Option(help="Score these saved JSON drafts against the table's signed reports.")
    ] = None,
) -> None:
    """Validate a bundle on your studies, or audit saved drafts. Exits with 3 unless all criteria are met."""
    if drafts and (data[1:] or model or beam or frontal_only or least_side or split not in (None, Split.all)):
        raise typer.BadParameter("--drafts takes one table, and only --criteria, --format and --output")
    with _plain_errors(extra="evaluate"):
        import msgspec

        from kgrrg.trainer.evaluation.validation.criteria import read_criteria

        wanted = read_criteria(criteria) if criteria else []
        if output:
            output.mkdir(parents=True, exist_ok=True)
        if drafts:
            from kgrrg.trainer.evaluation.validation.audit import audit

            audited = audit(data[0], drafts, wanted)
            if output:
                audited.save(output)
            typer.echo(msgspec.json.encode(audited) if format is Format.json else audited.as_text())
            passes = audited.validation.passes
        else:
            from kgrrg.trainer.data.formats import load_all
            from kgrrg.trainer.evaluation.evaluate import evaluate
            from kgrrg.trainer.evaluation.page import save_evaluation
            from kgrrg.trainer.evaluation.table import format_evaluation

            reporter = _open_reporter(context)
            name = ", ".join(path.resolve().name for path in data)
            result = evaluate(
                load_all(data),
                reporter,
                split and split.value,
                beam,
                frontal_only,
                meteor,
                least_side,
                wanted,
                name,
            )
            if output:
                save_evaluation(result, output)
            typer.echo(msgspec.json.encode(result) if format is Format.json else format_evaluation(result))
            passes = result.validation.passes
    if not passes:
        raise typer.Exit(3)


@app.command()
def calibrate(
    data: DataSets,
    output: Annotated[Path, Option(help="The new bundle's folder.")],
    model: FirstModel = None,
    format: Annotated[Format, Option(help="A table, or JSON.")] = Format.text,
) -> None:
    """Fit probabilities and thresholds to your studies, without training. Prints before and after."""
    with _plain_errors(extra="evaluate"):
        import msgspec

        from kgrrg.trainer.calibration.site import calibrate_bundle, format_adaptation
        from kgrrg.trainer.data.formats import load_all

        result = calibrate_bundle(load_all(data), _first_model(model, output), output)
        figures = {
            "before": result.before,
            "after": result.after,
            "moved_thresholds": result.moved_thresholds,
        }
        typer.echo(msgspec.json.encode(figures) if format is Format.json else format_adaptation(result))


@app.command()
def index(
    data: Data,
    output: Annotated[Path, Option(help="The new bundle's folder. It may be the same as --model.")],
    model: FirstModel = None,
    remove: Annotated[
        bool, Option("--remove", help="Take out the studies in a table's `study` column.")
    ] = False,
    with_text: Annotated[
        bool, Option("--with-text", help="Store the reports, and quote them as evidence.")
    ] = False,
    encoder: Annotated[Path | None, Option(help="A folder with the model's knowledge encoder.")] = None,
    entities: Annotated[str | None, Option(help="Stanza's folder, if the model was trained with it.")] = None,
    force: Annotated[bool, Option("--force", help="Add even studies that the gate refuses.")] = False,
    with_thumbnails: Annotated[
        bool, Option("--with-thumbnails", help="Store a small picture of each, and show it as evidence.")
    ] = False,
    wording: Annotated[
        bool, Option("--wording", help="Take only the reports' usual sentences, which drafts then use.")
    ] = False,
) -> None:
    """Add studies, their labels and the knowledge in their reports to a bundle without training."""
    if remove and (with_text or with_thumbnails or entities or force):
        raise typer.BadParameter("--remove takes only --model, --output and --encoder")
    if wording:
        if with_text or with_thumbnails or entities or force or encoder:
            raise typer.BadParameter("--wording takes only --model, --output and --remove")
        with _plain_errors():
            from kgrrg.export.indexing.phrasebook import add_wording, remove_wording

            model = _first_model(model, output)
            remove_wording(model, output) if remove else add_wording(model, data, output)
            typer.echo(output)
        return
    with _plain_errors(extra="export"):
        from kgrrg.export.indexing.update import add_studies, remove_studies
        from kgrrg.trainer.data.formats import listed_studies, load_indexable

        model = _first_model(model, output)
        if remove:
            remove_studies(model, listed_studies(data), output, encoder)
        else:
            add_studies(
                model, load_indexable(data), output, with_text, encoder, force, entities, with_thumbnails
            )
        typer.echo(output)


@app.command()
def graph(
    model: Model = None, output: Annotated[Path | None, Option(help="Write the table to this file.")] = None
) -> None:
    """Print a bundle's knowledge graph as a CSV table of triplets, which `train --graph` takes."""
    with _plain_errors():
        from kgrrg.trainer.data.graph_table import write_graph
        from kgrrg_sdk.bundle.contents import DEFAULT_BUNDLE, Bundle
        from kgrrg_sdk.knowledge.base import KnowledgeBase

        knowledge = KnowledgeBase.of(Bundle(model or DEFAULT_BUNDLE))
        with output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as file:
            write_graph(knowledge.graph, file)


@app.command()
def benchmark(
    paths: Annotated[
        list[Path] | None, Argument(help="Your own files or folders.", show_default="a synthetic study")
    ] = None,
    model: Model = None,
    device: DeviceOption = Device.auto,
    threads: Threads = None,
    studies: Annotated[int, Option(min=1, help="How many drafts each figure rests on.")] = 32,
    format: Annotated[Format, Option(help="A table, or JSON.")] = Format.text,
) -> None:
    """Measure latency, throughput, cold start and memory on this machine, and a GPU's parity with the CPU."""
    with _plain_errors():
        import msgspec

        from kgrrg_sdk.console.benchmark import run_benchmark

        result = run_benchmark(paths or [], studies, model, device.value, threads)
        typer.echo(msgspec.json.encode(result) if format is Format.json else result.as_text())


@app.command()
def doctor(
    model: Model = None, format: Annotated[Format, Option(help="JSON is one line a check.")] = Format.text
) -> None:
    """Check the libraries, the bundle and each device. Exits with 1 on a fault, and gives its cure."""
    with _plain_errors():
        import msgspec

        from kgrrg_sdk.console.doctor import examine

        statuses = set()
        for check in examine(model):
            statuses.add(check.status)
            line = f"{check.status:<7}{check.name:<13}{check.detail}"
            typer.echo(msgspec.json.encode(check) if format is Format.json else line)
        if "fault" in statuses:
            raise typer.Exit(1)


def _first_model(model: Path | None, output: Path) -> Path:
    from kgrrg_sdk.bundle.contents import BUNDLE, DEFAULT_BUNDLE

    return model or (output if (output / BUNDLE.manifest).exists() else DEFAULT_BUNDLE)


def _listed(names: str) -> list[str]:
    return names.replace(",", " ").split()


def _open_reporter(context: typer.Context) -> "Reporter":
    """From the options that the commands that draft share."""
    from kgrrg_sdk import Reporter
    from kgrrg_sdk.console.classifier import load_classifier

    given: dict[str, Any] = {"critical": None, "classifier": None}
    given |= {name: own.value if isinstance(own, StrEnum) else own for name, own in context.params.items()}
    passed = ("threads", "operating_point", "style", "template", "codes", "expect_hash", "findings_by")
    reporter = Reporter(
        given["model"] and str(given["model"]),
        given["device"],
        critical=None if given["critical"] is None else _listed(given["critical"]),
        classifier=None if given["classifier"] is None else load_classifier(given["classifier"]),
        **{name: given[name] for name in passed if name in given},
    )
    if given["device"] == Device.auto and reporter.description:
        typer.echo(f"device: {reporter.device} ({reporter.device_reason})", err=True)
    return reporter


def _drop_unwritable_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:  # such as a full disk, or on Windows a closed pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _wrong_call(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise typer.BadParameter(str(error)) from None


@contextmanager
def _plain_errors(extra: str | None = None) -> Iterator[None]:
    """End with a message, not a traceback, on the faults that a user can cure."""

    try:
        yield
        sys.stdout.flush()  # At exit, Python would report a failure in its own words.
    except BrokenPipeError:
        raise  # Typer ends quietly on it.
    except (KgrrgError, OSError) as error:
        _drop_unwritable_output()
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        extra = "paper" if error.name in ("stanza", "torchxrayvision") else extra
        typer.echo(
            f"error: this command needs the {extra} extra ({error.name} is missing). "
            f'Run: pip install "kgrrg[{extra}]"',
            err=True,
        )
        raise typer.Exit(1) from None


def run() -> None:
    """The command, with the arguments of this process."""
    # Start-up makes many objects and no garbage. Searching them, then and at exit, is a tenth of a run.
    gc.set_threshold(200_000)
    # A thread that comes back from a graph or a socket would wait 5 ms for one that imports or writes DICOM.
    sys.setswitchinterval(0.001)
    if set(sys.argv[1:2]) & {"export", "index", "calibrate"}:  # So that a half-written bundle is removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    finally:
        gc.freeze()


def run_and_exit() -> None:
    """The installed command. `generate` ends without the interpreter's teardown, a twentieth of a short run."""
    try:
        run()
    except SystemExit as end:
        if sys.argv[1:2] == ["generate"] and isinstance(end.code, int):
            with suppress(OSError):  # The usual exit deals with a stream that cannot be written.
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(end.code)
        raise


if __name__ == "__main__":
    run_and_exit()
