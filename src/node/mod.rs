pub fn serve(settings: crate::settings::Settings) -> anyhow::Result<()> {
    anyhow::bail!("this build has no broker to serve {}", settings.data_dir.display())
}
