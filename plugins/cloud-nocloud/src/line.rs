//! `ds=nocloud;s=URL;i=ID;h=HOST`, on the kernel command line or in the DMI serial.

use bootwright_cloud::dmi;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::meta_data::MetaData;

pub const COMMAND_LINE: &str = "/proc/cmdline";

/// dmidecode's names, and the kernel's.
const DMI_NAMES: [(&str, &str); 17] = [
    ("baseboard-asset-tag", "board_asset_tag"),
    ("baseboard-manufacturer", "board_vendor"),
    ("baseboard-product-name", "board_name"),
    ("baseboard-serial-number", "board_serial"),
    ("baseboard-version", "board_version"),
    ("bios-release-date", "bios_date"),
    ("bios-vendor", "bios_vendor"),
    ("bios-version", "bios_version"),
    ("chassis-asset-tag", "chassis_asset_tag"),
    ("chassis-manufacturer", "chassis_vendor"),
    ("chassis-serial-number", "chassis_serial"),
    ("chassis-version", "chassis_version"),
    ("system-manufacturer", "sys_vendor"),
    ("system-product-name", "product_name"),
    ("system-serial-number", "product_serial"),
    ("system-uuid", "product_uuid"),
    ("system-version", "product_version"),
];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `None` if neither place names NoCloud. As in cloud-init, the DMI serial takes precedence.
pub fn read() -> Option<MetaData> {
    [dmi::value("product_serial"), dmi::kernel_file(COMMAND_LINE)]
        .iter()
        .filter_map(|text| parse(text))
        .reduce(MetaData::over)
}

pub fn parse(text: &str) -> Option<MetaData> {
    // Boot loaders need the `;` quoted or escaped, and some pass the quoting on.
    let text = text.replace(['"', '\'', '\\'], "");
    let mut fields = text.split_whitespace().rev().find_map(|word| word.strip_prefix("ds="))?.split(';');
    fields.next().filter(|name| matches!(*name, "nocloud" | "nocloud-net"))?;
    let pairs = fields.filter_map(|field| field.split_once('=')).map(|(key, value)| match key {
        "s" => ("seedfrom", value),
        "i" => ("instance-id", value),
        "h" => ("local-hostname", value),
        _ => (key, value),
    });
    Some(MetaData::of(pairs))
}

/// Replaces each `__dmi.NAME__`.
pub fn expand_dmi(url: &str) -> String {
    DMI_NAMES.iter().fold(url.into(), |url: String, (name, file)| match format!("__dmi.{name}__") {
        mark if url.contains(&mark) => {
            url.replace(&mark, &utf8_percent_encode(&dmi::value(file), RESERVED).to_string())
        }
        _ => url,
    })
}
