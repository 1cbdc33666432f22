//! Values that a config may not determine.

#[derive(Clone, Debug)]
pub enum SettingValue<T> {
    /// The setting is not set.
    Absent,
    /// The value is determined at boot, or is malformed and has already been reported.
    Unknown,
    Known(T),
}

impl<T> SettingValue<T> {
    pub fn as_known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Absent | Self::Unknown => None,
        }
    }

    pub fn into_known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Absent | Self::Unknown => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    /// Applies `convert` to a known value. The result is `Unknown` if `convert` returns `None`.
    pub fn convert_known<U>(self, convert: impl FnOnce(T) -> Option<U>) -> SettingValue<U> {
        match self {
            Self::Absent => SettingValue::Absent,
            Self::Unknown => SettingValue::Unknown,
            Self::Known(value) => convert(value).map_or(SettingValue::Unknown, SettingValue::Known),
        }
    }
}
