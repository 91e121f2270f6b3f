"""Made-up reports as radiologists type them, each with its labels.

A mark is `+` for present, `-` for absent, `?` for uncertain or `!` for not spoken of, and then a short name.
"""

_STATUS = {"+": "present", "-": "absent", "?": "uncertain", "!": None}
_NAMES = {
    "ptx": "pneumothorax",
    "eff": "effusion",
    "heart": "cardiomegaly",
    "atx": "atelectasis",
    "pna": "pneumonia",
    "cons": "consolidation",
    "fx": "fracture",
    "mass": "lung_lesion",
    "tube": "support_devices",
    "wide": "enlarged_cardiomediastinum",
    "pleura": "pleural_other",
}


def expected(marks):
    return {_NAMES.get(mark[1:], mark[1:]): _STATUS[mark[0]] for mark in marks.split()}


def _cases(table):
    return [tuple(row.replace("¶", "\n").split(" => ")) for row in table.strip().split("\n")]


_TEMPLATES = """
Pneumothorax: None. => -ptx
Pneumothorax: No¶Effusion: Yes¶Edema: Negative => -ptx +eff -edema
Consolidation: Absent¶Cardiomegaly: Present => -cons +heart
Pneumothorax: No¶Large left effusion => -ptx +eff
Pneumothorax: none, effusion: small left, edema: no => -ptx +eff -edema
Pneumothorax: none Pleural effusion: small Edema: none => -ptx +eff -edema
Pneumothorax - none. Effusion – no. Edema — mild. => -ptx -eff +edema
Pneumothorax? No. Effusion? Yes. => -ptx +eff
Pneumothorax\tNo¶Effusion\tPresent => -ptx +eff
Pneumothorax (-). Effusion (+). => -ptx +eff
Pneumothorax:¶None¶Effusion:¶Small => -ptx +eff
Pneumothorax:¶Effusion: trace => !ptx +eff
Pneumothorax: Not seen. Effusion: None identified. Fracture: Not assessed. => -ptx -eff !fx
Pneumothorax: No evidence. Effusion: No change. Edema: Resolved. => -ptx +eff -edema
Pleural effusion: No significant effusion. Fractures: No displaced rib fracture. => -eff -fx
Effusion/pneumothorax: None. => -eff -ptx
Effusion or pneumothorax: [None] => -eff -ptx
Lines and tubes: None. => -tube
Support devices: None¶Cardiomegaly => -tube +heart
Lines/Tubes/Devices: ETT 4 cm above the carina. => +tube
Tubes: The chest tube has been removed. => -tube
Pneumonia: Possible. Effusion: cannot be excluded. Edema: equivocal => ?pna ?eff ?edema
Effusion: small, not loculated. => +eff
Effusion: small without loculation. => +eff
Consolidation/atelectasis: left basal atelectasis => +atx !cons
Negative for: pneumothorax, effusion. => -ptx -eff
No evidence of:¶- pneumothorax¶- effusion¶Cardiomegaly. => -ptx -eff +heart
Effusion: None on the right, small on the left. => +eff
Effusion: Right: none. Left: small. Pneumothorax: Left: no => +eff -ptx
Pleura: Effusion: none. Pneumothorax: small. => -eff +ptx
"""
_SCOPE = """
No pneumothorax, large right pleural effusion. => -ptx +eff
Negative for pneumothorax, positive for effusion. => -ptx +eff
No edema and the heart is enlarged. => -edema +heart
No edema, heart enlarged. => -edema +heart
No edema, cardiomegaly is present. => -edema +heart
No edema, effusion, pneumothorax. => -edema -eff -ptx
There is no edema, effusion, focal consolidation. => -edema -eff -cons
No edema, large effusion, or pneumothorax is seen. => -edema -eff -ptx
No edema and effusion. => -edema -eff
No effusion and pneumothorax are seen. => -eff -ptx
No acute, displaced fracture. => -fx
No left or right effusion. => -eff
No effusion or pneumothorax, cardiomegaly. => -eff -ptx +heart
No pneumothorax is seen, effusion is noted. => -ptx +eff
No pneumothorax, mild basal atelectasis or scar. => -ptx ?atx
No pneumothorax, left basal opacity may be atelectasis or pneumonia. => -ptx +opacity ?atx ?pna
No pneumothorax, possible effusion. => -ptx ?eff
No pneumothorax and a small effusion. => -ptx +eff
No pneumothorax, ETT in place. => -ptx +tube
No pneumothorax with the chest tube on suction. => -ptx +tube
No pneumothorax after PICC insertion. => -ptx +tube
No pneumothorax - small effusion - cardiomegaly => -ptx +eff +heart
No effusion on the left, small effusion on the right. => +eff
No opacity to suggest pneumonia. => -opacity -pna
No findings consistent with pneumonia. => -pna
Cardiomegaly without edema or effusion. => +heart -edema -eff
Opacity without effusion may be pneumonia. => +opacity -eff ?pna
The heart is not enlarged, left effusion. => -heart +eff
Neither effusion nor pneumothorax. => -eff -ptx
The film does not show edema, effusion or pneumothorax. => -edema -eff -ptx
No abnormality other than cardiomegaly. => +heart
Atelectasis (no effusion) and cardiomegaly. => +atx -eff +heart
Pneumothorax is not seen. Effusion is absent. Edema not identified. => -ptx -eff -edema
Effusion and pneumothorax are not present. => -eff -ptx
Cardiomegaly is present and pneumothorax is not seen. => +heart -ptx
Cardiomegaly, pneumothorax absent. => +heart -ptx
Pneumothorax with absent lung markings. => +ptx
Pneumothorax has been ruled out. => -ptx
A nodule, not seen on the prior film. => +mass
No pneumothorax, moderate or large effusion. => -ptx -eff
The heart is not well evaluated due to a large effusion. => !heart +eff
The heart is enlarged consistent with cardiomyopathy. => +heart
No heart failure. The lungs are not clear. => -edema !opacity
"""
_HEDGES = """
Pneumonia cannot be excluded. Cannot rule out a small effusion. => ?pna ?eff
Can't exclude pneumonia. Effusion is not entirely excluded. => ?pna ?eff
Basal opacity, atelectasis vs. pneumonia. => +opacity ?atx ?pna
Opacity representing atelectasis versus pneumonia. => +opacity ?atx ?pna
Opacity, atelectasis or pneumonia not excluded. => +opacity ?atx ?pna
Opacity concerning for pneumonia, and a large effusion. => +opacity ?pna +eff
Possible pneumonia, heart is enlarged. => ?pna +heart
A small effusion may be present. Edema is suspected. => ?eff ?edema
Left base opacity, ?pneumonia. Small effusion? => +opacity ?pna ?eff
Left base opacity, r/o PNA. => +opacity ?pna
Opacity consistent with pneumonia. => +opacity +pna
There is a lung nodule or mass. => +mass
Cardiomegaly with probable edema. => +heart ?edema
Opacity in the left base or lingula. Basal or lingular atelectasis. => +opacity +atx
Pneumonia is difficult to exclude. Edema is not favored. => ?pna ?edema
Opacity, likely atelectasis, and small effusion. => +opacity ?atx +eff
The differential includes pneumonia and edema. => ?pna ?edema
No definite pneumothorax. => -ptx
Possible effusion. IMPRESSION: Effusion. => +eff
"""
_CHANGE = """
The pneumothorax has resolved. Resolved effusion. Edema resolved. => -ptx -eff -edema
The effusion seen at the left base on last week's film has completely resolved. => -eff
Left effusion, now resolved. => -eff
Pneumothorax has resolved, effusion persists. => -ptx +eff
Pneumothorax resolved and the effusion is larger. => -ptx +eff
Interval resolution of the effusion and the left atelectasis. => -eff -atx
Resolution of edema with persistent effusion. => -edema +eff
Removal of the chest tube and new pneumothorax. => -tube +ptx
The ETT and NGT have been removed. => -tube
Small pneumothorax s/p chest tube removal. => +ptx -tube
The ETT was removed and the NGT remains. => +tube
No change in the effusion. No significant interval change in cardiomegaly and edema. => +eff +heart +edema
No increase in the pneumothorax, no effusion. => +ptx -eff
The effusion has not changed. The edema has not resolved. => +eff +edema
Improved but persistent edema. Resolving pneumonia. => +edema +pna
The effusion has nearly resolved. Almost completely resolved edema. => +eff +edema
Partial resolution of the effusion. Near-complete resolution of edema. => +eff +edema
The pneumothorax is no longer seen. The heart is no longer enlarged. => -ptx -heart
No new consolidation. No new or worsening effusion. => -cons -eff
Stable nodule, no new nodules. => +mass
No pneumothorax or change in the effusion. => -ptx +eff
No change in the effusion or edema. => +eff +edema
The pneumothorax, seen yesterday, has resolved. => -ptx
Comparison is made to May, which showed a pneumothorax. None today. => !ptx
The catheter should be removed. => +tube
"""
_WORDS = """
No PTX. ETT and NGT in place. CHF. RLL PNA. Bibasilar atx. Rib fx. => -ptx +tube +edema +pna +atx +fx
Cardiomegaly w/o CHF. Neg for PTX. Neg. for fx. => +heart -edema -ptx -fx
PTX neg. => -ptx
Pulmonary oedema. Pneumothorax is not visualised. Left lower lobe collapse. => +edema -ptx +atx
Haemothorax and a fractured rib. => +eff +fx
Heart size WNL. No mass effect. => -heart !mass
Non\u2011displaced ﬁrst rib frac\u00adture. => +fx
"""
_LINES = """
- No pneumothorax¶- Cardiomegaly¶- Effusion => -ptx +heart +eff
No pneumothorax¶Cardiomegaly¶No edema¶ETT => -ptx +heart -edema +tube
No pneumothorax¶Placement of a PICC¶No edema¶Visualized rib fracture => -ptx +tube -edema +fx
No pneumothorax¶Cardiomegaly. => -ptx +heart
No acute bony abnormality¶Left effusion¶Heart enlarged => -fx +eff +heart
No effusion at the left base¶Cardiomegaly. => -eff +heart
1. No pneumothorax 2. Cardiomegaly 3) No edema 4) Effusion => -ptx +heart -edema +eff
• No pneumothorax • Cardiomegaly => -ptx +heart
No focal consolidation, pleural¶effusion or¶pneumothorax. => -cons -eff -ptx
No edema,¶effusion¶or pneumothorax => -edema -eff -ptx
There is no¶pneumothorax. No displaced rib¶fracture. No convincing¶edema. => -ptx -fx -edema
No right lower lobe¶consolidation => -cons
The effusion¶has resolved. The heart is not¶enlarged. Pneumothorax is no¶longer seen. => -eff -heart -ptx
- No edema, large¶  effusion or pneumothorax¶- Cardiomegaly => -edema -eff -ptx +heart
"""
_HEADINGS = """
HEART: Enlarged.¶LUNGS: Clear.¶PLEURA: Small effusion.¶BONES: Normal. => +heart -opacity +eff -fx
Heart: enlarged Lungs: clear Pleura: no effusion => +heart -opacity -eff
HEART¶Mildly enlarged¶PLEURA¶No effusion => +heart -eff
HEART:¶- Stable¶- Mildly enlarged¶MEDIASTINUM:¶- Widened => +heart +wide
Heart size - enlarged¶Mediastinum - normal => +heart -wide
HEART: Not enlarged. PLEURA: Apical thickening. => -heart +pleura
HEART/MEDIASTINUM: Enlarged lymph nodes. Large hiatal hernia. => !heart !wide
Heart and mediastinum: Normal. => -heart -wide
PLEURA: No¶pneumothorax. => -ptx
HISTORY: Pneumonia¶HEART: Enlarged¶PLEURA: Effusion¶IMPRESSION: As above => !pna +heart +eff
FINDINGS: Cardiomegaly. Comparison: CT with a nodule. Small effusion. => +heart !mass +eff
FINDINGS:¶Comparison: None¶Small effusion¶Cardiomegaly => +heart +eff
FINDINGS:¶Comparison: chest film from last week¶Small effusion. => +eff
Comparison:¶Small effusion. => +eff
INDICATION: Pneumonia.¶CHEST, TWO VIEWS: Small effusion.¶IMPRESSION: Edema. => !pna +eff +edema
CHEST PA AND LATERAL¶Clinical history: CHF¶Small effusion => !edema +eff
EXAM: Chest for rib fracture¶Cardiomegaly => !fx +heart
Indication: Cough. Rule out pneumonia. The heart is enlarged. Small effusion. => !pna +heart +eff
HISTORY: Fall.¶Rib fracture.¶¶Cardiomegaly. => !fx +heart
HISTORY:¶- CHF¶- Pneumonia¶IMPRESSION: No effusion => !edema !pna -eff
Reason for exam: line placement, ?PTX¶Technique: Portable, with tube angled¶Findings: Edema => !ptx !tube +edema
70 year old with pneumonia. Evaluate for effusion. Cardiomegaly. => !pna !eff +heart
Patient with CHF. Clinical concern for pneumonia. No effusion. => !edema !pna -eff
Diagnosis: CHF¶No effusion.¶Diagnosis: Pneumonia => !edema -eff +pna
Comparison: Since yesterday the effusion is larger. => +eff
History of CHF. No effusion. => !edema -eff
Cardiomegaly. Recommend CT to exclude a mass. If concern for fracture, get rib views. => +heart !mass !fx
Cardiomegaly¶RECOMMENDATIONS:¶1. CT for nodule¶2. Treat CHF => +heart !mass !edema
Cardiomegaly. Findings suggest edema. Other findings: rib fracture. => +heart ?edema +fx
Cardiomegaly¶Impression: Edema => +heart +edema
IMPRESSION: No pneumothorax.¶Signed by Dr X¶ADDENDUM: There is a tiny pneumothorax. => +ptx
ADDENDUM (2 May): No pneumothorax; it is a skin fold.¶FINDINGS: Pneumothorax. Edema. => -ptx +edema
Right effusion.¶Addendum: No left effusion. => +eff
"""
CASES = {
    "templates": _cases(_TEMPLATES),
    "scope": _cases(_SCOPE),
    "hedges": _cases(_HEDGES),
    "change": _cases(_CHANGE),
    "words": _cases(_WORDS),
    "lines": _cases(_LINES),
    "headings": _cases(_HEADINGS),
}

#: Each can stand anywhere in a report.
STATEMENTS = [
    "No pneumothorax",
    "Pneumothorax: None",
    "Pleural effusion: No",
    "There is no focal consolidation, large pleural effusion or pneumothorax",
    "No evidence of displaced rib fracture, pulmonary edema, or suspicious lung nodule",
    "No pneumothorax, large right pleural effusion",
    "No edema and the heart is enlarged",
    "Cardiomegaly",
    "HEART: Mildly enlarged",
    "Heart size normal",
    "Both lungs are clear",
    "No acute cardiopulmonary process",
    "Patchy left lower lobe opacity may be atelectasis vs. pneumonia",
    "The small left apical pneumothorax is no longer seen",
    "Previously seen pulmonary edema has resolved",
    "No change in the 1.5 cm right upper lobe nodule",
    "ETT tip 4 cm above the carina",
    "Interval removal of the right chest tube",
    "Healed rib fractures on the left",
    "Atelectasis at both bases",
    "Early pneumonia cannot be excluded",
]
