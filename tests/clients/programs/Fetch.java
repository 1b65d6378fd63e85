import java.net.URI;

public class Fetch {
    public static void main(String[] words) throws Exception {
        URI.create(words[0]).toURL().openConnection().getInputStream().transferTo(System.out);
    }
}
