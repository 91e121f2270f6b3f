"""HL7 and the FHIR transaction, read by other libraries than wrote them."""

import json
from dataclasses import replace

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle as ValidatedBundle
from fhirclient.models.fhirelementfactory import FHIRElementFactory
from hl7apy.parser import parse_message
from hl7apy.v2_5_1.tables import TABLES
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset

from calls import seeing, with_effusion
from dicom_files import dicom_bytes, twelve_bit
from kgrrg_sdk import Reporter
from kgrrg_sdk.formats import Hl7Names, IdentifierSystems, to_fhir_transaction, to_hl7
from kgrrg_sdk.formats.originals import Unchanged

TAGS = {
    "SpecificCharacterSet": "ISO_IR 192",
    "AccessionNumber": "A|1",
    "IssuerOfPatientID": "Ward 7",
    "StudyDate": "20200102",
}


@pytest.fixture(scope="module")
def drafted(reporter, chest):
    image = dicom_bytes(twelve_bit(chest), PatientName="O&Neil|x~y^Zoë=山田^太郎", **TAGS)
    return with_effusion(reporter, image), image


def test_hl7_has_the_order_the_patient_and_preliminary_results(drafted):
    report, image = drafted
    text = to_hl7(report, image, names=Hl7Names.parse("KGRRG,Site,RIS"))
    assert parse_message(text).validate()
    message = hl7.parse(text)
    header = [str(message.segment("MSH")[field]) for field in (4, 5, 9, 12, 18)]
    assert header == ["Site", "RIS", "ORU^R01^ORU_R01", "2.5.1", "UNICODE UTF-8"]
    assert [message[f"PID.F5.R{r}.C{c}"] for r in (1, 2) for c in (1, 2)] == [
        "O&Neil|x~y",
        "Zoë",
        "山田",
        "太郎",
    ]
    assert [message[key] for key in ("PID.F3.R1.C1", "PID.F3.R1.C4", "OBR.F3", "OBR.F18", "OBR.F25")] == [
        "ID-4711",
        "Ward 7",
        "A|1",
        "A|1",
        "P",
    ]
    results = {str(each[3]).split("^")[0]: each for each in message.segments("OBX")}
    assert {str(each[11]) for each in results.values()} == {"P"}
    assert (report.text in str(results["18748-4"][5]), str(results["18748-4"][8])) == (True, "A")
    assert (str(results["60046008"][5]), str(results["8186001"][8])) == ("52101004^Present^SCT", "N")
    correction = hl7.parse(to_hl7(report, image, corrects=True))
    assert (correction["OBR.F25"], correction["MSH.F10"] == message["MSH.F10"]) == ("P", False)


@pytest.mark.parametrize(
    ("present", "unsure", "flag"), [((), (), "N"), ((), ("edema",), ""), (("pneumothorax",), (), "AA")]
)
def test_only_a_routine_study_is_flagged_normal(reporter, chest, present, unsure, flag):
    with seeing(*present, unsure=unsure):
        assert hl7.parse(to_hl7(reporter.generate(chest), chest))["OBX.F8"] == flag


def vendors(chest, write=to_hl7, **tags):
    image = dicom_bytes(twelve_bit(chest), **tags)
    findings = [{"name": "effusion", "call": "present", "side": "left", "severity": "small"}]
    report = Reporter("none").generate(image, findings=findings, findings_by="Acme 2")
    return write(report.edited(findings=[{"name": "effusion", "side": "right"}]), image)


def test_hl7_keeps_to_its_tables_and_lengths_and_deletes_nothing(chest):
    (issuer := Dataset()).update(
        {"UniversalEntityID": "1.2.840.10008.99.1234", "UniversalEntityIDType": "ISO"}
    )
    long = {"IssuerOfAccessionNumberSequence": [issuer], "PlacerOrderNumberImagingServiceRequest": "P" * 23}
    text = vendors(chest, PatientName=None, AccessionNumber="A" * 16, **long)
    assert parse_message(text).validate()
    message = hl7.parse(text)
    assert [str(message.segment("OBR")[field]) for field in (2, 3, 18)] == ["", "A" * 16, "A" * 16]
    assert {str(each[2]) for each in message.segments("OBX")} <= set(TABLES["HL70125"][1])
    assert '""' not in text + vendors(chest, PatientID=None)
    assert hl7.parse(vendors(chest, AccessionNumber="&" * 16))["OBR.F3"].isdigit()


def test_hl7_ties_a_side_and_a_severity_to_their_finding_and_says_whose_they_are(chest):
    results = hl7.parse(vendors(chest)).segments("OBX")
    (sub_id,) = (str(each[4]) for each in results if "Pleural effusion" in str(each[3]))
    group = [(each[5][0][1][0], each[17][0][0][0]) for each in results if str(each[4]) == sub_id]
    assert group == [("Present", "reader"), ("Right", "reader"), ("Small", "reader")]
    assert "Acme 2" in str(results[0][5])


@pytest.mark.parametrize("other", [{"StudyInstanceUID": "1.9"}, {"PatientID": "another"}])
def test_only_the_same_patients_same_study_has_the_same_keys(chest, other):
    def keys(**tags):
        results = hl7.parse(vendors(chest, **tags)).segments("OBX")
        report, *observations, _ = json.loads(vendors(chest, to_fhir_transaction, **tags))["entry"]
        return {str(each[4]) for each in results} | {each["fullUrl"] for each in (report, *observations)}

    assert keys() == keys(PatientName="Corrected^Name")
    assert keys().isdisjoint(keys(**other))


def test_a_blank_indication_is_left_out(drafted):
    report, image = drafted
    assert "Indication" not in to_hl7(replace(report, indication=" "), Unchanged.of(report, image))


@settings(max_examples=25)
@given(words=st.text("|^~\\&EFH.br\x0b\x1cé山", min_size=1, max_size=12))
def test_any_text_stays_one_value(drafted, words):
    report, image = drafted
    text = to_hl7(replace(report, indication=f"<{words}>"), Unchanged.of(report, image))
    lines = [hl7.parse(text).unescape(str(line)) for line in hl7.parse(text).segment("OBX")[5]]
    assert not {"\x0b", "\x1c"} & set(text)
    assert f"Indication: <{words}>" in lines or not words.isprintable()


def test_the_transaction_is_valid_and_names_the_same_resources_each_time(drafted):
    report, image = drafted
    bundle, again = (
        json.loads(to_fhir_transaction(each, image)) for each in (report, report.edited("No effusion."))
    )
    ValidatedBundle.model_validate(bundle)
    for entry in bundle["entry"]:
        FHIRElementFactory.instantiate(entry["resource"]["resourceType"], entry["resource"]).as_json()
        (own,) = entry["resource"]["identifier"]
        wanted = f"{entry['resource']['resourceType']}?identifier={own['system']}|{own['value']}"
        wanted += "&status=preliminary" * (entry["resource"]["resourceType"] != "Device")
        assert entry["request"] == {"method": "PUT", "url": wanted}
    assert [entry["request"] for entry in again["entry"]] == [entry["request"] for entry in bundle["entry"]]
    whole, *observations, _ = bundle["entry"]
    assert [link["reference"] for link in whole["resource"]["result"]] == [
        entry["fullUrl"] for entry in observations
    ]
    assert whole["resource"]["subject"]["identifier"]["system"] == "urn:kgrrg:patient-id:Ward%207"
    assert (
        whole["resource"]["subject"]["reference"]
        == "Patient?identifier=urn:kgrrg:patient-id:Ward%25207|ID-4711"
    )
    assert [(own["url"][:8], own["valueCode"]) for own in whole["resource"]["extension"]] == [
        ("https://", "abnormal")
    ]
    own = json.loads(to_fhir_transaction(report, image, systems=IdentifierSystems(accession="urn:oid:1.2")))
    assert own["entry"][0]["resource"]["basedOn"][0]["identifier"]["system"] == "urn:oid:1.2"
    with pytest.raises(ValueError, match="status"):
        ValidatedBundle.model_validate(
            json.loads(json.dumps(bundle).replace('"status": "preliminary", ', ""))
        )
